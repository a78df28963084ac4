"""ExLlamaV3. Its modules are imported late, because importing it can compile it."""

import torch

from loaders.engines.exl_kernels import check_norm, import_library
from loaders.protocol import Load
from loaders.runtime.engine import Engine, Report


def open_engine(request: Load, report: Report) -> Engine:
    import_library("exllamav3", "exllamav3_ext")
    from loaders.engines.exllamav3.model import load_model
    from loaders.engines.exllamav3.paged import PagedEngine

    model, cache = load_model(request, report)
    return PagedEngine(model, cache, request)


def smoke_test() -> None:
    import_library("exllamav3", "exllamav3_ext")
    from loaders.engines.exllamav3.model import normalised

    given = torch.randn(2, 256).half().cuda()
    check_norm(normalised(given), given)

"""ExLlamaV2. Its modules are imported late, because importing it can compile it."""

import torch

from loaders.engines.exl_cursor import CursorEngine
from loaders.engines.exl_kernels import check_norm, import_library
from loaders.protocol import Load
from loaders.runtime.engine import Engine, Report


def open_engine(request: Load, report: Report) -> Engine:
    import_library("exllamav2", "exllamav2_ext")
    from loaders.engines.exllamav2.model import Model

    return CursorEngine(Model(request, report), request)


def smoke_test() -> None:
    import_library("exllamav2", "exllamav2_ext")
    from loaders.engines.exllamav2.model import normalised

    given = torch.randn(2, 256).half().cuda()
    check_norm(normalised(given), given)

"""Writes a model folder as one GGUF file.

The folder is only read, and only a slab of one tensor is unpacked at a time. Whatever is not known
to map is refused before anything is written.
"""

from pathlib import Path

import gguf
import numpy as np

from loaders.model_folder import read_model_config
from loaders.protocol import Repack
from loaders.repack.checkpoint import Checkpoint
from loaders.repack.encoding import Encoded, encode_all
from loaders.repack.formats import check_method
from loaders.repack.model import Model
from loaders.repack.tokenizer import write_tokenizer
from loaders.runtime.engine import Report

STAGE = "Repacking as GGUF"
REPORTS = 500  # at most


def repack(request: Repack, report: Report) -> None:
    report(STAGE, 0.0)
    folder = Path(request.source)
    tensors = _write_header(folder, request)
    total, done, reported = sum(tensor.size for tensor in tensors), 0, 0
    with open(request.target, "ab") as file:
        for tensor in tensors:
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            end = done + tensor.size
            for slab in tensor.slabs():
                done += file.write(np.ascontiguousarray(slab).data)
                if done * REPORTS // total > reported:
                    reported = done * REPORTS // total
                    report(STAGE, done / total)
            assert done == end, tensor.name
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))


def _write_header(folder: Path, request: Repack) -> list[Encoded]:
    """Returns the tensors that it lists. The library would want each of them whole."""
    model = Model(read_model_config(folder))
    # It gets no general.name: llama.cpp tokenises differently if that has "phi-3" in it.
    writer = gguf.GGUFWriter(request.target, model.architecture.name)
    model.write_settings(writer)
    checkpoint = Checkpoint(folder)
    check_method(checkpoint)
    found = list(model.tensors(checkpoint))
    checkpoint.check_all_taken()
    write_tokenizer(writer, folder, model.config.vocabulary)
    tensors = encode_all(found, request)
    for tensor in tensors:  # any dtype but uint8 makes it take the shape as given
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype("f4"), tensor.size, tensor.kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    return tensors

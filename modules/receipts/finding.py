"""Finds a receipt's model again, though it may have moved. It downloads nothing."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.progress import Report
from modules.receipts.hashes import Content, Hashes
from modules.receipts.receipt import Receipt


def find_model(receipt: Receipt, library: Library, hashes: Hashes, report: Report) -> Model:
    """One with the recorded hash, or failing that, whatever has its place or its name."""
    recorded, in_place = receipt.making["model"], _in_place(receipt, library)

    def is_the_same(model: Model) -> bool:
        content = Content.of_model(model)
        if content.stamp == recorded["stamp"]:
            return True
        wanted = recorded.get("sha256")
        is_alike = wanted and model.size == recorded.get("size")  # hashing is slow
        return bool(is_alike and hashes.compute(content, report) == wanted)

    if in_place and is_the_same(in_place):
        return in_place
    others = [each for each in library.chat_models() if each.facts.format == recorded["format"]]
    same = (each for each in others if each.files and is_the_same(each))
    namesakes = (each for each in others if each.name == recorded["name"])
    if found := next(same, None) or in_place or next(namesakes, None):
        return found
    is_remote = recorded.get("served_as")
    advice = "Add it again" if is_remote else "Add its folder on the Models tab or with --model-dir"
    message = f"The model {recorded['name']} is not in the library. {advice}."
    raise LoadstoneError(message, "model_not_found")


def with_model_hash(receipt: Receipt, library: Library, hashes: Hashes, report: Report) -> Receipt:
    """Works it out if need be, which can be done only while the files are as they were."""
    recorded = receipt.making["model"]
    if recorded.get("sha256") or not (model := _in_place(receipt, library)):
        return receipt
    if (content := Content.of_model(model)).stamp != recorded["stamp"]:
        return receipt
    hashed = recorded | {"sha256": hashes.compute(content, report)}
    return replace(receipt, making=receipt.making | {"model": hashed})


def _in_place(receipt: Receipt, library: Library) -> Model | None:
    """An imported receipt's path is not even looked at, unless the library has it."""
    path = Path(receipt.making["model"]["path"])
    if path in library.paths().values() or not receipt.is_imported:
        with suppress(LoadstoneError):
            return library.at(path)
    return None

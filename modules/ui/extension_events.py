"""Keeps what an extension builds in its tab from harming the rest of the page."""

import functools
import html
import json
from collections.abc import Iterator
from contextlib import contextmanager

import gradio as gr

from loaders.errors import LoadstoneError
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.host import Extensions
from modules.ui.failures import within


def build_tab(extension: Extension, extensions: Extensions) -> None:
    """Raises `ExtensionFailed`, and then leaves nothing behind."""
    page, parent = gr.context.Context.root_block, gr.context.Context.block
    assert page
    assert parent
    old_blocks, old_events = set(page.blocks), set(page.fns)
    try:
        extension.ask("tab", bool)
        with extension.running():
            _check(page, page.blocks.keys() - old_blocks, page.fns.keys() - old_events)
    except ExtensionFailed:
        parent.children.clear()
        for id_ in page.blocks.keys() - old_blocks:
            del page.blocks[id_]
        for id_ in page.fns.keys() - old_events:
            del page.fns[id_]
        raise
    for event in (page.fns[id_] for id_ in page.fns.keys() - old_events):
        event.fn = event.fn and within(functools.partial(_watch, extension, extensions), event.fn)


def _check(page: gr.Blocks, blocks: set[int], events: set[int]) -> None:
    """For what would otherwise stop the whole page, as it starts or in the browser."""
    for event in (page.fns[id_] for id_ in events):
        if any(each._id not in page.blocks for each in (*event.inputs, *event.outputs)):
            raise LoadstoneError("An event uses a component that was made outside its tab hook.")
        if not all(page.fns[id_].queue for id_ in event.cancels):
            raise LoadstoneError("An event cancels another that has queue=False.")
    described = [page.blocks[id_].get_config() for id_ in blocks]
    json.dumps(described, ensure_ascii=False, skipkeys=True, default=str).encode()


@contextmanager
def _watch(extension: Extension, extensions: Extensions) -> Iterator[None]:
    try:
        with extension.running(gr.Error):
            yield
    except ExtensionFailed as failure:
        extensions.note(failure)
        raise gr.Error(html.escape(str(failure)), print_exception=False) from failure

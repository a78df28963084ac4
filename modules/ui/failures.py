"""How the page says what went wrong. Gradio itself would say only "Error"."""

import errno
import functools
import html
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed

EXPECTED = LoadstoneError, OSError
TITLE = "That did not work"


def explain(error: BaseException) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return well_formed(str(error))
    cause = ": ".join(map(str, filter(None, [error.strerror, error.filename])))
    advice = " Free some space, and try again." if error.errno == errno.ENOSPC else ""
    return well_formed(f"{cause}.{advice}")


def explain_events(page: gr.Blocks) -> None:
    """For what an event leaves uncaught, as when it reads a folder to draw its tab."""
    for event in page.fns.values():
        event.fn = event.fn and within(_explained, event.fn)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except EXPECTED as error:
        raise gr.Error(html.escape(explain(error)), title=TITLE, print_exception=False) from error


def within(context: Callable[[], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the same kind and signature, since Gradio looks at both."""

    def plain(*arguments: Any, **options: Any) -> Any:
        with context():
            return function(*arguments, **options)

    def generator(*arguments: Any, **options: Any) -> Any:
        with context():
            yield from function(*arguments, **options)

    async def coroutine(*arguments: Any, **options: Any) -> Any:
        with context():
            return await function(*arguments, **options)

    async def async_generator(*arguments: Any, **options: Any) -> Any:
        with context():
            async for value in function(*arguments, **options):
                yield value

    kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.isgeneratorfunction: generator,
        inspect.iscoroutinefunction: coroutine,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = next((each for is_kind, each in kinds.items() if is_kind(function)), plain)
    return functools.wraps(function)(wrapper)

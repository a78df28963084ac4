"""The one error that users see. Standard library only."""


class LoadstoneError(Exception):
    """A failure whose message names the cause and what to try. It is shown without a traceback.

    `code` lets callers react without reading the message. It crosses the worker's pipe and
    becomes the API's error code. `param` names the field or setting that is at fault.
    """

    def __init__(self, message: str, code: str = "failed", param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param

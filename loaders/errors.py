"""The one error that users see. Standard library only."""


class LoadstoneError(Exception):
    """A failure whose message names the cause and what to try. It is shown without a traceback.

    `code` lets callers react without reading the message. It crosses the worker's pipe and
    becomes the API's error code.
    """

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code

"""Reads the ways in which people name a model on the hub."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

from loaders.errors import LoadstoneError

COMMIT = re.compile(r"[0-9a-f]{40}")
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_ID = re.compile(rf"({_REPO.pattern})/?(?::(\S+))?", re.ASCII)
_PAGE = re.compile(
    r"/([^/]+/[^/]+)"
    r"(?:/(?:tree|blob|resolve|raw|commits?)/([^/]+)(?:/(.+?))?|/(?:discussions|settings).*)?/?"
)


@dataclass(frozen=True)
class Address:
    repo: str
    revision: str = "main"
    path: str = ""  # one file of weights, or a folder

    @property
    def key(self) -> str:
        """Neither an id nor a branch can hold a colon."""
        return f"{self.repo}:{self.revision}:{self.path}"

    @classmethod
    def from_key(cls, key: str) -> "Address":
        return cls(*key.split(":", 2))

    @property
    def folder_name(self) -> str:
        """Where it goes in the library. Each branch or commit has a folder of its own."""
        short = self.revision[:8] if COMMIT.fullmatch(self.revision) else self.revision
        return self.repo + ("" if short == "main" else f"@{short.replace('/', '-')}")

    @property
    def library_path(self) -> str:
        return f"{self.folder_name}/{self.path}".rstrip("/")


def parse_address(text: str) -> Address:
    """An id, `id:branch`, `id:commit` or the address of a page, whose host is never contacted."""
    address = _read(text.strip().strip("\"'<>"))
    if not address or ":" in address.revision or not address.key.isprintable():
        message = "Give a model as owner/name, as owner/name:branch, or as the address of its page."
        raise LoadstoneError(message, "invalid_request")
    return address


def _read(text: str) -> Address | None:
    if re.match(r"(www\.)?(huggingface|hf)\.co/", text):
        text = f"https://{text}"
    if re.match(r"https?://[\w.:-]+/", text, re.ASCII):
        page = _PAGE.fullmatch(urlsplit(text).path)
        if page and _REPO.fullmatch(page[1]):
            shown = parse_qs(urlsplit(text).query).get("show_file_info", [""])[0]
            return Address(page[1], unquote(page[2] or "main"), shown or unquote(page[3] or ""))
    elif found := _ID.fullmatch(text):
        return Address(found[1], found[2] or "main")
    return None

"""Asks the Hugging Face hub, or a mirror of it, about models, and explains its refusals."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import unquote_to_bytes

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from loaders.errors import LoadstoneError
from modules.library.address import COMMIT, Address

STALL_SECONDS = 60
SEARCH_LIMIT = 20
MOST_FILES = 100_000
TOKEN_ADVICE = "Give one on the Download tab, or in HF_TOKEN."
_ODD = (ValueError, LookupError, TypeError, AttributeError)  # from an answer of the wrong shape
_UNAVAILABLE = (errors.HfHubHTTPError, httpx2.HTTPError, errors.OfflineModeIsEnabled, *_ODD)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    digest: str  # SHA-256 of the content for a large file, else its git blob id


class Hub:
    def __init__(self, endpoint: str | None = None, token: str | None = None) -> None:
        """Unset, they come from HF_ENDPOINT, and from HF_TOKEN or the hub's own login."""
        if not re.fullmatch(r"[!-~]*", token or os.environ.get("HF_TOKEN", "").strip()):
            message = f"The hub token holds a space or an unusual character. {TOKEN_ADVICE}"
            raise LoadstoneError(message, "download_failed")
        endpoint, self._login = _without_login(endpoint or constants.ENDPOINT)
        self._api = HfApi(endpoint=endpoint, token=token, headers=self._login)

    def search(self, words: str) -> list[tuple[str, int]]:
        """Ids with their counts of downloads, most first."""
        try:
            found = self._api.list_models(search=words, sort="downloads", limit=3 * SEARCH_LIMIT)
            # Quantised copies often name no task.
            tasks = (None, "text-generation", "image-text-to-text")
            chat = [(each.id, each.downloads or 0) for each in found if each.pipeline_tag in tasks]
        except _UNAVAILABLE:
            message = f"{self._api.endpoint} cannot be searched now. Paste a model's id or address."
            raise LoadstoneError(message, "download_failed") from None
        return chat[:SEARCH_LIMIT]

    def branches(self, repo: str) -> list[str]:
        """Empty where there is no list, as on many mirrors."""
        try:
            return [branch.name for branch in self._api.list_repo_refs(repo).branches]
        except _UNAVAILABLE:
            return []

    def snapshot(self, address: Address) -> tuple[str, dict[str, RemoteFile]]:
        """The commit that it names now, and that commit's files. Some mirrors know no commits."""
        if COMMIT.fullmatch(address.revision):
            return address.revision, self.files(address)
        # Whatever else is wrong, asking for the branch's files explains it.
        with suppress(*_UNAVAILABLE, LoadstoneError):
            about = self._api.model_info(
                address.repo, revision=address.revision, timeout=STALL_SECONDS
            )
            if about.sha and COMMIT.fullmatch(about.sha):
                return about.sha, self.files(replace(address, revision=about.sha))
        return "", self.files(address)

    def files(self, address: Address) -> dict[str, RemoteFile]:
        try:
            with self.explained(address):
                tree = self._api.list_repo_tree(
                    address.repo, revision=address.revision, recursive=True
                )
                entries = list(islice(tree, MOST_FILES + 1))
                files = [self._file(address, e) for e in entries if isinstance(e, RepoFile)]
        except _ODD:
            message = f"{self._api.endpoint} did not answer as a model hub does. Check HF_ENDPOINT."
            raise LoadstoneError(message, "download_failed") from None
        if len(entries) > MOST_FILES:
            message = f"{address.repo} has more than {MOST_FILES:,} files, too many for a model."
            raise LoadstoneError(message, "download_failed")
        return {file.name: file for file in files}

    def _file(self, address: Address, file: RepoFile) -> RemoteFile:
        digest = file.lfs.sha256 if file.lfs else file.blob_id
        if not (type(file.size) is int and 0 <= file.size < 2**63 and digest.isalnum()):
            raise ValueError("no size or no hash")
        url = hf_hub_url(
            address.repo, file.path, revision=address.revision, endpoint=self._api.endpoint
        )
        return RemoteFile(file.path, url, file.size, digest)

    def stream(self, file: RemoteFile, span: str = "") -> AbstractContextManager[httpx2.Response]:
        """`span` is a range of bytes such as "100-", which a server may ignore."""
        headers = build_hf_headers(token=self._api.token, headers=self._login)
        headers["Accept-Encoding"] = "identity"
        if span:
            headers["Range"] = f"bytes={span}"
        return get_session().stream(
            "GET", file.url, headers=headers, follow_redirects=True, timeout=STALL_SECONDS
        )

    def read_start(self, file: RemoteFile, length: int) -> bytes:
        data = bytearray()
        with self.stream(file, f"0-{length - 1}" if length < file.size else "") as response:
            for block in response.raise_for_status().iter_bytes():
                data += block
                if len(data) >= length:
                    break
        return bytes(data[:length])

    @contextmanager
    def explained(self, address: Address) -> Iterator[None]:
        """Turns the hub's errors into ours. Their text can hold the token, so it is dropped."""
        repo = address.repo
        try:
            yield
        except errors.RevisionNotFoundError:
            others = f" It has: {', '.join(names)}." if (names := self.branches(repo)) else ""
            kind = "commit" if COMMIT.fullmatch(address.revision) else "branch"
            message = f"{repo} has no {kind} {address.revision!r}.{others}"
            raise LoadstoneError(message, "model_not_found") from None
        except (errors.HfHubHTTPError, httpx2.HTTPStatusError) as error:
            raise LoadstoneError(_refusal(repo, error.response), "download_failed") from None
        except (httpx2.TransportError, errors.OfflineModeIsEnabled) as error:
            raise LoadstoneError(
                f"{self._api.endpoint} cannot be reached ({type(error).__name__}), so {repo} was "
                "not downloaded. Check the connection; the download then resumes.",
                "download_failed",
            ) from None
        except errors.HFValidationError:
            raise LoadstoneError(f"{repo} is not a valid model id.", "invalid_request") from None


def _without_login(endpoint: str) -> tuple[str, dict[str, str]]:
    """A mirror's name and password go in a header, since addresses are logged and shown."""
    if not (found := re.fullmatch(r"(\w+://)?([^:]*):?(.*)@(.*)", endpoint)):
        return endpoint, {}
    scheme, name, password, rest = found.groups("")
    login = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
    return scheme + rest, {"authorization": f"Basic {login}"}


def _refusal(repo: str, response: httpx2.Response) -> str:
    match response.status_code, response.headers.get("X-Error-Code") == "GatedRepo":
        case 401, True:
            return f"{repo} is gated and needs a token. {TOKEN_ADVICE}"
        case 401, False:
            return (
                f"The hub has no public model {repo}. A private one needs a token. {TOKEN_ADVICE}"
            )
        case 403, True:
            return f"{repo} is gated. Accept its terms on its page, then try again."
        case 403, False:
            return f"The hub refuses {repo}. Check the name, and accept any terms on its page."
        case 404, _:
            return f"The hub has no model {repo}. Check the name."
    return f"The hub answered {response.status_code} for {repo}. Try again later."

"""Asks the Hugging Face hub which files a model needs, and explains its refusals."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_url

from loaders.errors import LoadstoneError
from modules.library.address import Address
from modules.library.catalog import preferred_gguf
from modules.library.inspection import gguf_shards, is_chat_gguf

_DESCRIPTIONS = (".json", ".jinja", ".model", ".tiktoken", "merges.txt", "vocab.txt")


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    digest: str  # SHA-256 of the content for a large file, else its git blob id


def list_needed_files(address: Address, endpoint: str | None = None) -> list[RemoteFile]:
    hub = HfApi(endpoint=endpoint)
    with explained(address, hub):
        tree = hub.list_repo_tree(address.repo, revision=address.revision, recursive=True)
        files = {file.path: file for file in tree if isinstance(file, RepoFile)}
    return [
        RemoteFile(
            name,
            hf_hub_url(address.repo, name, revision=address.revision, endpoint=endpoint),
            files[name].size,
            lfs.sha256 if (lfs := files[name].lfs) else files[name].blob_id,
        )
        for name in choose_files(list(files), address)
    ]


def choose_files(names: list[str], address: Address) -> list[str]:
    """One copy of the weights: safetensors, else one GGUF, else pickles. Never any code."""
    if address.path.lower().endswith(".gguf"):
        return _whole_gguf(address.path, names, address)
    ggufs = [name for name in sorted(names) if is_chat_gguf(name)]
    if in_folder := [name for name in ggufs if name.startswith(f"{address.path}/")]:
        return _whole_gguf(preferred_gguf(in_folder), names, address)
    top = [name for name in names if "/" not in name] if "config.json" in names else []
    tensors = [name for name in top if name.endswith(".safetensors")]
    weights = [name for name in tensors if name.startswith("model")] or tensors
    if not weights and ggufs:
        return _whole_gguf(preferred_gguf(ggufs), names, address)
    weights = weights or [n for n in top if n.startswith("pytorch_model") and n.endswith(".bin")]
    if not weights:
        raise LoadstoneError(
            f"{address.repo} has no model on its {address.revision} branch: no GGUF file, and no "
            "config.json with weights. If it has other branches, name one as owner/name:branch.",
            "model_unsupported",
        )
    return [name for name in top if name.endswith(_DESCRIPTIONS)] + weights


def _whole_gguf(chosen: str, names: list[str], address: Address) -> list[str]:
    shards = gguf_shards(chosen)
    for shard in shards:
        if shard not in names:
            raise LoadstoneError(f"{address.repo} has no file {shard}.", "model_not_found")
    return shards


@contextmanager
def explained(address: Address, hub: HfApi) -> Iterator[None]:
    """Turns the hub's errors into ours. Their own text can hold headers, so it is not repeated."""
    repo = address.repo
    try:
        yield
    except errors.RevisionNotFoundError as error:
        message = f"{repo} has no branch {address.revision!r}.{_branches(repo, hub)}"
        raise LoadstoneError(message, "model_not_found") from error
    except (errors.HfHubHTTPError, httpx2.HTTPStatusError) as error:
        status = error.response.status_code
        gated = error.response.headers.get("X-Error-Code") == "GatedRepo"
        if status == 401 and gated:
            message = f"{repo} is gated and needs a token. Set HF_TOKEN to one from your account."
        elif status == 401:
            message = f"The hub has no public model {repo}. Check the name, or set HF_TOKEN."
        elif status == 403 and gated:
            message = f"{repo} is gated. Accept its terms on its page, then try again."
        elif status == 403:
            message = f"The hub refuses {repo}. Check the name, and any terms on its page."
        elif status == 404:
            message = f"The hub has no model {repo}. Check the name."
        else:
            message = f"The hub answered {status} for {repo}. Try again later."
        raise LoadstoneError(message, "download_failed") from error
    except (httpx2.TransportError, errors.OfflineModeIsEnabled) as error:
        raise LoadstoneError(
            f"{hub.endpoint or constants.ENDPOINT} cannot be reached ({type(error).__name__}), so "
            f"{repo} was not downloaded. Check the connection; the download then resumes.",
            "download_failed",
        ) from error
    except errors.HFValidationError as error:
        raise LoadstoneError(f"{repo} is not a valid model id.", "invalid_request") from error


def _branches(repo: str, hub: HfApi) -> str:
    try:
        return f" It has: {', '.join(branch.name for branch in hub.list_repo_refs(repo).branches)}."
    except (errors.HfHubHTTPError, httpx2.HTTPError):
        return ""  # mirrors often have no list

"""Reads a server's address as people paste it. An error never repeats it: it may hold a key."""

import ipaddress
import re
from urllib.parse import urlsplit

from loaders.errors import LoadstoneError

EXAMPLE = "http://localhost:8080"
_CHAT = "/chat/completions"
_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|models|responses)$")
_HOST = re.compile(r"([\w-]+(\.[\w-]+)*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?")


def parse_addresses(text: str) -> tuple[str, ...]:
    """Spaces, commas or lines come between those of replicas."""
    words = (word.strip("\"'<>") for word in re.split(r"[\s,;]+", text))
    if not (addresses := tuple(dict.fromkeys(map(_parse, filter(None, words))))):
        raise _invalid(f"Give the server's address, such as {EXAMPLE}.")
    return addresses


def base_of(address: str) -> str:
    """What the OpenAI routes are under."""
    return address.removesuffix(_CHAT)


def host_of(address: str) -> str:
    return urlsplit(address).netloc


def is_loopback(address: str) -> bool:
    name = urlsplit(address).hostname or ""
    try:
        number = ipaddress.ip_address(name)
    except ValueError:
        return name.rstrip(".").rpartition(".")[2] == "localhost"
    return number.is_loopback or number.is_unspecified  # servers print 0.0.0.0 as their own


def _parse(word: str) -> str:
    """Up to its version. One that has none keeps its route, which shows that /v1 is not meant."""
    if re.search("[@?]", word):
        raise _invalid("An address cannot hold a password or a query. Give a key on its own.")
    try:
        parts = urlsplit(word if "://" in word else f"//{word}")
        port = parts.port
    except ValueError:
        parts, port = urlsplit(""), None
    host = parts.netloc.lower()
    is_near = bool(_HOST.fullmatch(host)) and is_loopback(f"//{host}")
    is_sound = _HOST.fullmatch(host) and port != 0 and parts.path.isprintable()
    is_meant = parts.scheme in ("http", "https") if parts.scheme else port or is_near or "." in host
    if not (is_sound and is_meant):
        raise _invalid(f"That is not an address such as {EXAMPLE}.")
    scheme = parts.scheme or ("http" if port or is_near else "https")
    path, routes = _ROUTE.subn("", parts.path.rstrip("/"))
    ending = "" if re.search(r"/v\d", path) else _CHAT if routes else "/v1"
    return f"{scheme}://{host}{path}{ending}"


def _invalid(message: str) -> LoadstoneError:
    return LoadstoneError(message, "invalid_request")

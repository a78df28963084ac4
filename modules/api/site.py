"""Which names the server answers to, and which web pages may call it.

A web page can reach a local port by pointing its own name at this machine, which the Host check
stops, or by posting across origins, which the Origin check stops.
"""

import ipaddress
import re
from dataclasses import dataclass

from starlette.datastructures import Headers

# Any port, so that an SSH tunnel works.
_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::\d+)?")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_API = re.compile(r"/(v1/|manage/|health$)")


@dataclass(frozen=True)
class Site:
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    takes_numbers: bool = False  # an IP address is no name, so it cannot be pointed elsewhere

    def answers_to(self, headers: Headers) -> bool:
        return all(map(self._is_ours, (headers.get("host", "").lower(), _public_host(headers))))

    def guest_origin(self, headers: Headers, path: str) -> str | None:
        """The request's origin, if that was allowed by name and the route is the API's."""
        origin = headers.get("origin", "")
        is_guest = origin.lower() in self.origins and is_api(path) and is_foreign(headers)
        return origin if is_guest else None

    def _is_ours(self, authority: str) -> bool:
        if not (found := _AUTHORITY.fullmatch(authority)):
            return False
        return found[1] in (*_LOOPBACK, *self.hosts) or (self.takes_numbers and _is_ip(found[1]))


def is_api(path: str) -> bool:
    return bool(_API.match(path))


def own_origin(headers: Headers) -> str:
    """As the browser sees it, perhaps through a proxy. No other page can set these headers."""
    if _first(headers.get("x-forwarded-proto", "")) == "https":
        return f"https://{_public_host(headers).removesuffix(':443')}"
    return f"http://{_public_host(headers).removesuffix(':80')}"


def is_foreign(headers: Headers) -> bool:
    """Whether another web page made the request."""
    if "origin" in headers and headers["origin"].lower() != own_origin(headers):
        return True
    # Pictures and scripts are requested without an Origin. Following a link here is fine.
    is_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_elsewhere and headers.get("sec-fetch-mode") != "navigate"


def _public_host(headers: Headers) -> str:
    return _first(headers.get("x-forwarded-host") or headers.get("host", ""))


def _first(values: str) -> str:
    return values.partition(",")[0].strip().lower()


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True

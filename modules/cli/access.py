"""Who may reach the server: its flags, its key, and the addresses at which it is found."""

import argparse
import errno
import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.cli.parsing import KEY_VARIABLE
from modules.files import decode_text, read_at_most, write_whole

LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"
_HOST = r"(?:[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])"


@dataclass(frozen=True)
class Access:
    key: str | None = field(repr=False)
    key_file: Path | None  # if the key is of our making
    hosts: tuple[str, ...]
    origins: tuple[str, ...]


def add_access_flags(parser: argparse.ArgumentParser) -> None:
    section = parser.add_argument_group("access")
    section.add_argument(
        "--api-key", metavar="KEY", help=f"Ask every client and browser for it ({KEY_VARIABLE})."
    )
    section.add_argument(
        "--listen",
        action="store_true",
        help="Serve other machines too. Makes a key if none is set.",
    )
    section.add_argument(
        "--listen-host", metavar="ADDRESS", help="The same as --listen, on that address only."
    )
    section.add_argument(
        "--allow-host",
        metavar="NAME",
        type=_host,
        action="append",
        default=[],
        help="Answer to this name too, as a proxy's. Makes a key if none is set. May be repeated.",
    )
    section.add_argument(
        "--allow-origin",
        metavar="ORIGIN",
        type=_origin,
        action="append",
        default=[],
        help="Let web pages from there call the API. May be repeated.",
    )


def read_access(arguments: argparse.Namespace, data: Path) -> Access:
    listens = arguments.listen or arguments.listen_host is not None
    hosts = [*arguments.allow_host, *(_own_names(arguments.listen_host) if listens else ())]
    key = key_file = None
    if arguments.api_key is not None:
        key = _checked(arguments.api_key, "--api-key")
    elif arguments.key_from_environment is not None:
        key = _checked(arguments.key_from_environment, KEY_VARIABLE)
    elif listens or hosts:
        key = _kept_key(key_file := data / "api_key")
    return Access(key, key_file, tuple(hosts), tuple(arguments.allow_origin))


def claim_port(arguments: argparse.Namespace) -> socket.socket:
    """Taken before anything slow, so that a clash shows at once."""
    host = (arguments.listen_host or "").strip("[]") or (
        EVERYWHERE if arguments.listen else LOOPBACK
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        both = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server((host, arguments.port), family=family, dualstack_ipv6=both)
    except (OSError, TypeError) as error:  # the latter for a name that has no encoding
        number, cause = getattr(error, "errno", None), getattr(error, "strerror", error)
        if number == errno.EADDRINUSE:
            message = f"Port {arguments.port} is already in use. Choose another with --port."
        elif number == errno.EACCES or not arguments.listen_host:
            message = f"Port {arguments.port} cannot be used ({cause}). Choose another with --port."
        else:
            message = f"{host!r} is not an address of this machine. Try --listen alone."
        raise LoadstoneError(message) from error


def addresses(host: str, port: int) -> list[str]:
    """Of a server that is bound there. The first is for this machine."""
    hosts = [LOOPBACK, *_network_hosts()] if ipaddress.ip_address(host).is_unspecified else [host]
    return [f"http://[{each}]:{port}" if ":" in each else f"http://{each}:{port}" for each in hosts]


def _network_hosts() -> list[str]:
    import psutil

    links = psutil.net_if_stats()
    found = (
        ipaddress.ip_address(each.address)
        for name, known in psutil.net_if_addrs().items()
        for each in known
        if each.family == socket.AF_INET and (name not in links or links[name].isup)
    )
    return [str(each) for each in found if not (each.is_loopback or each.is_link_local)]


def _own_names(listen_host: str | None) -> list[str]:
    name = socket.gethostname().lower()
    return [
        name,
        f"{name.partition('.')[0]}.local",
        *([listen_host.lower()] if listen_host else []),
    ]


def _kept_key(file: Path) -> str:
    """It outlasts a restart, or every phone and script would need it typed in again."""
    if not file.exists():
        write_whole(file, f"ls-{secrets.token_hex(16)}\n".encode())  # for this user's eyes only
    return _checked(decode_text(read_at_most(file, 2**20)), str(file))


def _checked(key: str, source: str) -> str:
    """The errors never quote it."""
    if not (key := key.strip()):
        raise LoadstoneError(f"{source} is empty. Give a key, or remove it.", "invalid_request")
    if not re.fullmatch(r"[!-~]+", key):
        message = f"{source} may hold only ASCII letters, digits and punctuation, with no spaces."
        raise LoadstoneError(message, "invalid_request")
    return key


def _host(text: str) -> str:
    """People also give the whole address."""
    if found := re.fullmatch(rf"(?:https?://)?({_HOST})\.?(?::\d+)?/?", text.strip().lower()):
        return found[1]
    raise argparse.ArgumentTypeError("it must be one name, such as chat.example.org")


def _origin(text: str) -> str:
    """As a browser writes it, which is without the usual port."""
    found = re.fullmatch(rf"([a-z][a-z0-9+.-]*)://({_HOST})(:\d+)?/?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(
            "it must be one origin, such as http://localhost:3000, with no path and no wildcard"
        )
    scheme, host, port = found.groups("")
    is_usual = (scheme, port) in (("http", ":80"), ("https", ":443"))
    return f"{scheme}://{host}{'' if is_usual else port}"

"""Who may ask. Replies reveal stored rows, so only this machine may unless there is a token."""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address

from nearkin.server.calls import Refusal

LOOPBACK, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"
LEAST_TOKEN_LENGTH = 16

_TOKEN = re.compile(rf"[!-~]{{{LEAST_TOKEN_LENGTH},}}")
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]+)(?::[0-9]*)?")


@dataclass(frozen=True)
class Access:
    """The address to listen on, and what a request must show."""

    address: IPv4Address | IPv6Address
    hosts: frozenset[str] | None  # None allows any
    token: bytes | None = field(repr=False)

    @classmethod
    def of(cls, host: str = LOOPBACK, token: str | None = None, names: Iterable[str] = ()) -> "Access":
        """`names` are further values that the Host header may have."""
        try:
            address = ip_address(LOOPBACK if host.lower() == "localhost" else host.strip("[]"))
        except ValueError:
            raise ValueError(f"--host must be an IP address, such as {LOOPBACK}, not {host!r}.") from None
        if token is not None and not _TOKEN.fullmatch(token):
            raise ValueError(
                f"a token needs {LEAST_TOKEN_LENGTH} or more ASCII characters and no spaces. "
                "Make one with: openssl rand -hex 16"
            )
        if token is None and not address.is_loopback:
            raise ValueError(
                f"other machines can reach {address}, and replies reveal stored rows, so a token is needed. "
                "Set NEARKIN_TOKEN, or pass --token-file."
            )
        hosts = {_name_in(name) for name in names}
        if "" in hosts:
            raise ValueError("--allow-host takes a name such as models.example.com, with no scheme or path.")
        if hosts or address.is_loopback:
            hosts |= {"localhost", LOOPBACK, "::1", str(address)}
        return cls(address, frozenset(hosts) or None, None if token is None else token.encode())

    @classmethod
    def behind_a_platform(cls) -> "Access":
        """Open to all, for a container that only an authenticating platform can reach."""
        return cls(ip_address(EVERY_ADDRESS), None, None)

    def check_host(self, header: str) -> None:
        """A web page can point its own name at this machine, but cannot change the Host header."""
        if self.hosts is not None and _name_in(header) not in self.hosts:
            raise Refusal(
                HTTPStatus.BAD_REQUEST,
                f"the Host header {header!r} does not name this server. To accept it, pass --allow-host.",
            )

    def check_token(self, header: str) -> None:
        if self.token is None:
            return
        scheme, _, given = header.partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.token):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the Authorization header must be 'Bearer' and the token.")


def _name_in(host: str) -> str:
    """Without the port. Empty if it is malformed."""
    parts = _HOST.fullmatch(host.lower())
    return parts[1].strip("[]") if parts else ""

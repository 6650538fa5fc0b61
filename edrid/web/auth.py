"""Who is calling: by key, by session cookie, or with no keys configured, by being on this machine."""

import hashlib
import hmac
import ipaddress
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from edrid.config import KeyConfig
from edrid.errors import Forbidden, Unauthorized
from edrid.router import SCOPES, Caller

COOKIE = "edrid_session"
SESSION_SECONDS = 7 * 24 * 3600
_LOCAL = Caller("default", SCOPES, outside=True)
_SET_A_KEY = "This daemon has no key, so it serves only this machine. Set EDRID_API_KEY or [auth.keys]."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache
def _names_this_machine(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname)
    except ValueError:
        return False


def require(caller: Caller, scope: str) -> None:
    if not caller.may(scope):
        raise Forbidden(
            f"This needs the scope {scope!r}. Add it to the key's `scopes`.", kind="missing-scope"
        )


def is_own_origin(connection: HTTPConnection) -> bool:
    host = connection.headers.get("host", "").lower()
    return connection.headers.get("origin", "").lower() in (f"http://{host}", f"https://{host}")


def _from_another_site() -> Forbidden:
    return Forbidden(
        f"The request came from a site that is not in server.allowed_origins. {_SET_A_KEY}",
        kind="foreign-origin",
    )


def _fingerprint(key: str) -> bytes:
    """Keys are looked up by hash, so that the time taken says nothing about them."""
    return hashlib.sha256(key.encode()).digest()


class Gatekeeper:
    def __init__(self, keys: Mapping[str, KeyConfig], allowed_origins: Collection[str]) -> None:
        self.has_keys = bool(keys)
        self._keys = keys
        self._allowed_origins = allowed_origins
        self._callers = {
            _fingerprint(entry.key): Caller(name, frozenset(entry.scopes), outside=True)
            for name, entry in keys.items()
        }

    def check_source(self, connection: HTTPConnection) -> None:
        """With no key, refuse what a web page or a proxy could have sent. This holds for every route."""
        if self.has_keys:
            return
        headers = connection.headers
        if any(name == "forwarded" or name.startswith("x-forwarded-") for name in headers.keys()):  # noqa: SIM118
            raise Forbidden(f"The request came through a proxy. {_SET_A_KEY}", kind="proxied")
        if not _names_this_machine(headers.get("host", "localhost")):
            raise Forbidden(f"The Host header is not a loopback name. {_SET_A_KEY}", kind="foreign-host")
        if "origin" in headers and not is_own_origin(connection) and not self._is_allowed(connection):
            raise _from_another_site()

    def _is_allowed(self, connection: HTTPConnection) -> bool:
        return connection.headers.get("origin") in self._allowed_origins

    def identify(self, connection: HTTPConnection) -> Caller:
        if not self.has_keys:
            # A link or an image on another site sends no Origin.
            is_foreign = connection.headers.get("sec-fetch-site") in ("cross-site", "same-site")
            if is_foreign and not self._is_allowed(connection):
                raise _from_another_site()
            return _LOCAL
        if (header := connection.headers.get("authorization")) is not None:
            scheme, _, key = header.strip().partition(" ")
            if scheme.lower() == "bearer" and (caller := self._callers.get(_fingerprint(key.strip()))):
                return caller
            raise Unauthorized("That is not one of this daemon's keys. Send `Authorization: Bearer KEY`.")
        if (cookie := connection.cookies.get(COOKIE)) and (caller := self._from_cookie(cookie)):
            if connection.scope.get("method") not in ("GET", "HEAD") and not is_own_origin(connection):
                raise Forbidden("A session counts only on the daemon's own pages.", kind="foreign-origin")
            return caller
        raise Unauthorized("Send a key, as `Authorization: Bearer KEY`.")

    def cookie_for(self, caller: Caller) -> str:
        """Signed with the key, so that it outlives a restart and dies with the key."""
        claim = f"{caller.name}:{int(time.time()) + SESSION_SECONDS}"
        return f"{claim}:{self._sign(caller.name, claim)}"

    def _sign(self, name: str, claim: str) -> str:
        return hmac.new(
            self._keys[name].key.encode(), f"edrid session {claim}".encode(), "sha256"
        ).hexdigest()

    def _from_cookie(self, cookie: str) -> Caller | None:
        claim, _, signature = cookie.rpartition(":")
        name, _, expiry = claim.partition(":")
        if name not in self._keys or not hmac.compare_digest(
            signature.encode(), self._sign(name, claim).encode()
        ):
            return None
        return self._callers[_fingerprint(self._keys[name].key)] if int(expiry) > time.time() else None

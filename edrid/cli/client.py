"""Talks to a daemon. It uses the standard library's HTTP client, which loads fastest."""

import ipaddress
import json
import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from edrid.cli.exits import Exit, Failure

DEFAULT_URL = "http://127.0.0.1:8420"
SILENCE_SECONDS = 60.0
"""Then a connection counts as lost. An idle stream has a keep-alive every 15."""

Json = dict[str, Any]


class Event(NamedTuple):
    id: str
    name: str
    data: Any


class Client:
    def __init__(self, url: str, key: str | None, timeout: float = SILENCE_SECONDS) -> None:
        self.url, self.may_proxy = _checked(url)
        self._timeout = timeout
        key = (key or "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise Failure(Exit.USAGE, "usage", "EDRID_API_KEY must be ASCII without spaces.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        # With only these handlers, no redirect is followed.
        self._opener = urllib.request.OpenerDirector()
        secure = self.url.startswith("https:")
        self._opener.add_handler(urllib.request.HTTPSHandler() if secure else urllib.request.HTTPHandler())
        if self.may_proxy:
            self._opener.add_handler(urllib.request.ProxyHandler())

    def get(self, path: str, **query: object) -> Json:
        given = urlencode(
            {name: value for name, value in query.items() if value is not None}, errors="replace"
        )
        return self._read(self.open(f"{path}?{given}" if given else path))

    def post(self, path: str, body: Json) -> Json:
        return self._read(self.open(path, body))

    def listing(self, name: str, most: int | None = None, **query: object) -> Json:
        """The pages of `/v1/NAME` as one, up to `most` entries."""
        found: list[Json] = []
        while True:
            page = self.get(
                f"/v1/{name}", **query, limit=100 if most is None else min(100, most - len(found))
            )
            found += page[name]
            if not page["next"] or len(found) == most:
                return {name: found, "next": page["next"]}
            query["cursor"] = page["next"]

    def open(self, path: str, body: Json | None = None, headers: Mapping[str, str] = {}) -> HTTPResponse:
        """A successful response, unread. With a body, the request is a POST."""
        request = urllib.request.Request(
            self.url + path,
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json", **self.headers, **headers},
        )
        with self._reaching():
            response: HTTPResponse = self._opener.open(request, timeout=self._timeout)
            if response.status < 300:
                return response
            with response:
                raise self.refusal(response.status, response.read(2**16))

    def events(self, response: HTTPResponse) -> Iterator[Event]:
        """Only whole events, so the last one's id is always a place to rejoin at."""
        fields: dict[bytes, bytes] = {}
        with response, self._reaching():
            for row in response:
                if row := row.rstrip(b"\r\n"):
                    name, _, value = row.partition(b": ")
                    fields[name] = value
                elif b"data" in fields:
                    yield Event(
                        fields[b"id"].decode(), fields[b"event"].decode(), json.loads(fields[b"data"])
                    )
                    fields = {}

    def refusal(self, status: int, body: bytes) -> Failure:
        try:
            error = json.loads(body)["error"]
            kind, message = error["kind"], error["message"]
        except (ValueError, LookupError, TypeError):
            return self.stranger(status)
        if status == 401:
            problem = "is not one of this daemon's keys" if self.headers else "is not set"
            return Failure(Exit.DENIED, kind, f"{self.url} needs a key, and EDRID_API_KEY {problem}.")
        exits = {403: Exit.DENIED, 429: Exit.UNAVAILABLE, 503: Exit.UNAVAILABLE}
        return Failure(exits.get(status, Exit.REFUSED), kind, message)

    def stranger(self, status: int) -> Failure:
        what = "a redirect, which is never followed" if 300 <= status < 400 else "not an answer of edrid's"
        message = f"{self.url} answered with HTTP {status}, {what}. Set EDRID_URL to the daemon's address."
        return Failure(Exit.UNAVAILABLE, "no-daemon", message)

    def silence(self, error: BaseException) -> Failure:
        reason = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
        return Failure(
            Exit.UNAVAILABLE,
            "no-daemon",
            f"No daemon answers at {self.url} ({getattr(reason, 'strerror', None) or reason}). "
            "Start one with `edrid serve CONFIG`, or set EDRID_URL.",
        )

    def _read(self, response: HTTPResponse) -> Json:
        with response, self._reaching():
            body = response.read()
        try:
            return dict(json.loads(body))
        except (ValueError, TypeError):
            raise self.stranger(response.status) from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException) as error:
            raise self.silence(error) from None


def segment(name: str) -> str:
    """A name or an id, as one part of a path."""
    if not name:
        raise Failure(Exit.USAGE, "usage", "A name or an id is empty.")
    return quote(name, safe="", errors="replace")


def _checked(url: str) -> tuple[str, bool]:
    """The base URL, and whether a proxy may carry it: only inside TLS, and only to another machine."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        plain = re.fullmatch(r"[!-~]+", url) and not (parts.query or parts.fragment or "@" in parts.netloc)
        valid = parts.scheme in ("http", "https") and host.encode("idna") and parts.port != 0 and plain
    except ValueError:
        valid = False
    if not valid:
        raise Failure(Exit.USAGE, "usage", f"EDRID_URL or --url must be an address such as {DEFAULT_URL}.")
    return parts.geturl().rstrip("/"), parts.scheme == "https" and not _is_loopback(host)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".rstrip(".").endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified

"""Talks to a daemon through `http.client`, which loads fast, uses no proxy and follows no redirect."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from ssl import SSLEOFError
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urlencode, urlsplit

from edrid.cli.exits import Exit, Failure
from edrid.urls import is_http_url

DEFAULT_URL = "http://127.0.0.1:8420"
SILENCE_SECONDS = 60.0
"""Then a connection counts as lost. An idle stream has a keep-alive every 15."""
_PAGE = 100
_UNBROKEN_ASCII = re.compile(r"[!-~]*")

Json = dict[str, Any]


class Event(NamedTuple):
    id: str
    name: str
    data: Any


class Client:
    def __init__(self, url: str, key: str, timeout: float = SILENCE_SECONDS) -> None:
        self._address = _address(url.rstrip("/"))
        self._timeout = timeout
        self.url = self._address.geturl()
        if not _UNBROKEN_ASCII.fullmatch(key := key.strip()):
            raise Failure(Exit.USAGE, "usage", "EDRID_API_KEY must be ASCII without spaces.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def get(self, path: str, **query: object) -> Json:
        given = {name: value for name, value in query.items() if value is not None}
        return self._read(self.open(f"{path}?{urlencode(given, errors='replace')}" if given else path))

    def post(self, path: str, body: Json) -> Json:
        return self._read(self.open(path, body))

    def listing(self, name: str, most: int | None = None, **query: object) -> Json:
        """The pages of `/v1/NAME` as one, up to `most` entries."""
        found: list[Json] = []
        while True:
            limit = _PAGE if most is None else min(_PAGE, most - len(found))
            page = self.get(f"/v1/{name}", **query, limit=limit)
            found += page[name]
            if not page["next"] or len(found) == most:
                return {name: found, "next": page["next"]}
            query["cursor"] = page["next"]

    def open(self, path: str, body: Json | None = None, headers: Mapping[str, str] = {}) -> HTTPResponse:
        """A successful response, unread. With a body, the request is a POST."""
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        connection = kind(self._address.netloc, timeout=self._timeout)
        with self._reaching():
            connection.connect()
            with closing(connection.sock):  # it stays open for as long as the response does
                with suppress(ConnectionError, SSLEOFError):  # a body too large is refused before its end
                    connection.request(
                        "GET" if body is None else "POST",
                        self._address.path + path,
                        None if body is None else json.dumps(body).encode(),
                        {"Content-Type": "application/json", **self.headers, **headers},
                    )
                response = connection.getresponse()
            if response.status < 300:
                return response
            with response:
                raise self.refusal(response.status, response.read(2**16))

    def events(self, response: HTTPResponse) -> Iterator[Event]:
        """Only whole events, so the last one's id is always a place to rejoin at."""
        fields: dict[bytes, bytes] = {}
        with response, self._reaching():
            if response.headers.get_content_type() != "text/event-stream":
                raise self.stranger(response.status)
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
            problem = "is not one of its keys" if self.headers else "is not set"
            return Failure(Exit.DENIED, kind, f"{self.url} needs a key, and EDRID_API_KEY {problem}.")
        exits = {403: Exit.DENIED, 429: Exit.UNAVAILABLE, 503: Exit.UNAVAILABLE}
        return Failure(exits.get(status, Exit.REFUSED), kind, message)

    def stranger(self, status: int) -> Failure:
        what = "a redirect, which is not followed" if 300 <= status < 400 else "and not as edrid does"
        message = f"{self.url} answered with HTTP {status}, {what}. Set EDRID_URL to the daemon's address."
        return Failure(Exit.UNAVAILABLE, "no-daemon", message)

    def silence(self, error: Exception) -> Failure:
        return Failure(
            Exit.UNAVAILABLE,
            "no-daemon",
            f"No daemon answers at {self.url} ({getattr(error, 'strerror', None) or error}). "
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


def _address(url: str) -> SplitResult:
    if is_http_url(url) and url.isascii():
        parts = urlsplit(url)
        if not (parts.query or parts.fragment or "@" in parts.netloc):
            return parts
    raise Failure(Exit.USAGE, "usage", f"EDRID_URL or --url must be an address such as {DEFAULT_URL}.")

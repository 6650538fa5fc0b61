"""An `httpx2` client for model SDKs that sends with aiohttp, which costs less CPU and scales to thousands."""

import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import aiohttp
import httpx2

from edrid.agents.stages import next_stage

_KEEP_ALIVE_SECONDS = 15


@lru_cache(maxsize=64)
def _proxy_for(scheme: str, host: str) -> str | None:
    """aiohttp's own `trust_env` asks a thread on every request."""
    proxies = urllib.request.getproxies()
    proxy = None if urllib.request.proxy_bypass(host) else proxies.get(scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


# One request after another has the same headers.
@lru_cache(maxsize=64)
def _parse_headers(headers: tuple[tuple[str, str], ...], encodings: str) -> httpx2.Headers:
    parsed = httpx2.Headers(headers)
    parsed.setdefault("Accept-Encoding", encodings)
    return parsed


@lru_cache(maxsize=64)
def _as_text(headers: tuple[tuple[bytes, bytes], ...]) -> list[tuple[str, str]]:
    return httpx2.Headers(headers).multi_items()


@contextmanager
def _as_httpx_errors(request: httpx2.Request) -> Iterator[None]:
    """SDKs tell a timeout from a lost connection by these types."""
    try:
        yield
    except TimeoutError as error:
        raise httpx2.TimeoutException(str(error), request=request) from error
    except aiohttp.ClientError as error:
        raise httpx2.NetworkError(str(error), request=request) from error


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, request: httpx2.Request) -> None:
        self._response = response
        self._request = request

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors(self._request):
            async for chunk in self._response.content.iter_any():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


class ModelHttp(httpx2.AsyncClient):
    """It keeps no cookies, which would be shared between end users."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._encodings = self.headers["Accept-Encoding"]
        self._session: aiohttp.ClientSession | None = None

    def _open(self) -> aiohttp.ClientSession:
        # `max_running` is the limit on connections.
        connector = aiohttp.TCPConnector(
            ssl=httpx2.create_ssl_context(), limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS
        )
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        return self._session

    def build_request(self, method: str, url: Any, **options: Any) -> httpx2.Request:
        """A body that is bytes already needs no more than this, as aiohttp adds its length and the host."""
        if not isinstance(content := options.get("content"), bytes) or options.get("params"):
            return super().build_request(method, url, **options)
        return httpx2.Request(
            method,
            url,
            headers=_parse_headers(tuple(options["headers"]), self._encodings),
            stream=httpx2.ByteStream(content),
            extensions={"timeout": httpx2.Timeout(options["timeout"]).as_dict()},
        )

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        await next_stage()
        url, timeouts = request.url, request.extensions["timeout"]
        with _as_httpx_errors(request):
            answer = await (self._session or self._open()).request(
                request.method,
                str(url),
                headers=_as_text(tuple(request.headers.raw)),
                data=await request.aread() or None,
                proxy=_proxy_for(url.scheme, url.netloc.decode()),
                timeout=aiohttp.ClientTimeout(sock_connect=timeouts["connect"], sock_read=timeouts["read"]),
            )
            body: Any = {"stream": _Body(answer, request)} if stream else {"content": await answer.read()}
        return httpx2.Response(answer.status, headers=answer.raw_headers, request=request, **body)

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()

"""One webhook's receiver, and a request to it in the Standard Webhooks way.

The URL may hold a token, so neither it nor the text of an error that could quote it leaves this file.
"""

import asyncio
import base64
import hmac
import re
import time
from dataclasses import dataclass
from typing import Self
from urllib.request import getproxies

import aiohttp
import structlog

from edrid.config import WebhookConfig, mistake
from edrid.urls import is_http_url

LONGEST_RETRY_AFTER = 3600
_PREFIX = "whsec_"
_FEWEST_KEY_BYTES = 24
_NEW_SECRET = 'Make one with `echo "whsec_$(openssl rand -base64 32)"`.'

log = structlog.get_logger()


@dataclass(frozen=True)
class Failure:
    reason: str
    """An HTTP status or an exception's type."""
    retry_after: int = 0
    is_final: bool = False


class Endpoint:
    def __init__(self, name: str, config: WebhookConfig) -> None:
        key = f"webhooks.{name}"
        if not is_http_url(config.url):
            raise mistake(
                f"{key}.url", "write a whole URL without spaces, such as 'https://ops.example/hook'."
            )
        self._url = config.url
        self._key = _signing_key(config.secret, f"{key}.secret")
        if not config.events:
            raise mistake(f"{key}.events", "name at least one event, or remove the webhook.")
        if len(self._key) < _FEWEST_KEY_BYTES:
            log.warning(f"a webhook's secret is short enough to guess. {_NEW_SECRET}", webhook=name)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers={"content-type": "application/json", "user-agent": "edrid"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trust_env=bool(getproxies().keys() - {"no"}),  # it costs a trip to a thread for each request
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, message_id: str, body: bytes, seconds: float) -> Failure | None:
        """One attempt. The status decides, and the answer's body is never read."""
        timestamp = str(int(time.time()))
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as answer,
            ):
                status, wanted = answer.status, answer.headers.get("retry-after", "")
        except Exception as error:
            return Failure(type(error).__name__)
        if 200 <= status < 300:
            return None
        retry_after = min(int(wanted), LONGEST_RETRY_AFTER) if re.fullmatch("[0-9]{1,9}", wanted) else 0
        return Failure(f"HTTP {status}", retry_after, is_final=status == 410)


def _signing_key(secret: str, key: str) -> bytes:
    try:
        if secret.startswith(_PREFIX):
            encoded = secret.removeprefix(_PREFIX).rstrip("=")
            found = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        else:
            found = secret.encode()
    except ValueError:
        raise mistake(key, f"it must be text, and after `{_PREFIX}` base64. {_NEW_SECRET}") from None
    if not found:
        raise mistake(key, f"the secret is empty. {_NEW_SECRET}")
    return found

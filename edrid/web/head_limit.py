"""uvicorn's httptools protocol buffers a request's head without limit, before any key is checked."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from edrid.encoding import encode
from edrid.errors import TooLarge
from edrid.web.replies import error_fields

MOST_HEAD_BYTES = 64 * 1024

_BODY = encode(error_fields(TooLarge(f"The URL and headers are over {MOST_HEAD_BYTES} bytes.")))
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


class LimitedHttp(HttpToolsProtocol):
    _head_bytes: int | None = None
    """Of a head that has not ended, not counting the read in which it began."""

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MOST_HEAD_BYTES:
            self.transport.write(_REFUSAL)
            self.transport.close()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

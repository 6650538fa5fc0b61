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
    _head_bytes = 0
    """Read since the last piece of a body or end of a head, so that a chunked body's trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MOST_HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(_REFUSAL)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

"""uvicorn's httptools protocol buffers a request's head without limit, before any key is checked."""

from edrid.errors import TooLarge
from edrid.web.replies import error_fields, json_reply
from edrid.web.shedding import SheddingHttp

MOST_HEAD_BYTES = 64 * 1024

_REFUSAL = json_reply(
    error_fields(TooLarge(f"The URL and headers are over {MOST_HEAD_BYTES} bytes.")),
    431,
    {"Connection": "close"},
)


class LimitedHttp(SheddingHttp):
    _head_bytes = 0
    """Read since the last piece of a body or end of a head, so that a chunked body's trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MOST_HEAD_BYTES and not self.transport.is_closing():
            self.answer(_REFUSAL)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

"""While the queue of runs is full, a new run gets its 429 from the HTTP parser.

That costs half as much as a refusal through ASGI, so a flood takes little from the runs in flight. Neither
the API key nor the body is checked. A request that needs more than the plain refusal goes the usual way.
"""

from typing import Any

from starlette.responses import Response as Reply
from starlette.routing import compile_path
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from edrid.runs.admission import Admission, queue_full
from edrid.web.replies import error_reply, on_the_wire
from edrid.web.runs import START

_PATH = compile_path(START.path)[0]
_NEED_THE_APP = frozenset((b"idempotency-key", b"origin", b"expect", b"upgrade"))
_MOST_HELD_BYTES = 64 * 1024
_REFUSAL = error_reply(queue_full())


class SheddingHttp(HttpToolsProtocol):
    _held: bytearray | None = None
    """The body so far, of a request that uvicorn has not been told of."""

    def __init__(self, admission: Admission, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._admission = admission

    def answer(self, reply: Reply) -> None:
        self.transport.write(on_the_wire(reply, *self.server_state.default_headers))

    def on_headers_complete(self) -> None:
        if self.timeout_keep_alive_task:  # set by a refusal earlier in this same read
            self.timeout_keep_alive_task.cancel()
        if self._admission.is_full and self._may_shed():
            self._held = bytearray()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held += body
            if len(self._held) > _MOST_HELD_BYTES:
                self._pass_on(self._held)

    def on_message_complete(self) -> None:
        # An idempotency key may name a run that exists.
        if self._held is not None and (b"idempotency_key" in self._held or not self._admission.is_full):
            self._pass_on(self._held)
        if self._held is None:
            super().on_message_complete()
        else:
            self._held = None
            self.answer(_REFUSAL)
            self.on_response_complete()

    def _may_shed(self) -> bool:
        return (
            self.parser.get_method() == b"POST"
            and b"?" not in self.url
            and _PATH.match(self.url.decode("latin-1")) is not None
            and _NEED_THE_APP.isdisjoint(dict(self.headers))
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and (self.cycle is None or self.cycle.response_complete)  # answers keep their order
            and not self.flow.write_paused
        )

    def _pass_on(self, body: bytearray) -> None:
        self._held = None
        super().on_headers_complete()
        super().on_body(bytes(body))

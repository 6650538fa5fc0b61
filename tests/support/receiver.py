"""An HTTP server on loopback that keeps what is posted to it, for webhooks and for OTLP."""

import asyncio
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.daemon import PATIENCE

HANG, DROP, ENDLESS = "hang", "drop", "endless"


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes
    answer: object


class Receiver(ThreadingHTTPServer):
    """It gives each of `answers` once, and then `answer`: a status, HANG, DROP, or ENDLESS after a 200."""

    request_queue_size = 128

    def __init__(self, answer=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer, self.answers, self.headers = answer, [], {}
        self.posts = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Senders hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = server.answers.pop(0) if server.answers else server.answer
        headers = {**server.headers, "content-length": 2**50 if answer == ENDLESS else 0}
        server.posts.append(Posted(self.path, {k.lower(): v for k, v in self.headers.items()}, body, answer))
        if answer == HANG:
            server.closing.wait()
        if answer in (HANG, DROP):
            self.close_connection = True
            return
        self.send_response(200 if answer == ENDLESS else answer)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        while answer == ENDLESS and not server.closing.is_set():
            self.wfile.write(b"x" * 65536)

    do_GET = do_POST

    def log_message(self, *_):
        pass


async def eventually(condition):
    """The first true value of `condition()`, which may be awaitable."""
    async with asyncio.timeout(PATIENCE):
        while True:
            found = condition()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.02)

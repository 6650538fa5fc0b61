"""The limit on a request's head holds for the headers that may follow a chunked body."""

import socket

import pytest


def test_endless_trailers_are_refused(keyless):
    with (
        socket.create_connection(("127.0.0.1", keyless.port), 60) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(
            b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "
        )
        for _ in range(2000):
            connection.sendall(b"x" * 65536)

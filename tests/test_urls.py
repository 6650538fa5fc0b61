import pytest

from edrid.urls import is_http_url


@pytest.mark.parametrize(
    "text",
    ["http://a", "http://10.0.0.1", "HTTPS://a.example:8/b?c=d", "http://[::1]:80", "http://bü.example"],
)
def test_an_address_passes(text):
    assert is_http_url(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a.example",
        "ftp://a",
        "http://",
        "http://a:0",
        "http://a:65536",
        "http://a..b",
        "http://10.0.0.256",
        "http://127.0.0.01",
        "http://[v1.x]",
        "http://[::1",
        " http://a",
        "http://a/b c",
        "http://a\n",
    ],
)
def test_anything_else_does_not(text):
    assert not is_http_url(text)

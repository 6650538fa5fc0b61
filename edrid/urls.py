"""What counts as an HTTP address, wherever someone types one."""

from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_host = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and text.isprintable() and " " not in text

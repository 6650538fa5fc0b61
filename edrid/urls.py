"""What counts as an HTTP address, wherever someone types one."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        host = parts.hostname or ""
        if "[" in parts.netloc.rpartition("@")[2] or host.replace(".", "").isdigit():
            ip_address(host)
        if not host.isascii():
            import idna  # httpx2 follows its rules, which are stricter than the codec's

            idna.encode(host)
        has_host = bool(host.encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and text.isprintable() and " " not in text

"""The URL of a node's HTTP API."""

from urllib.parse import urlsplit


def split_url(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and url.rstrip("/") == f"https://{parts.netloc}":
            parts.hostname.encode("idna")  # what the resolver will need
            return parts.hostname, parts.port or 443
    except ValueError:
        pass
    raise ValueError("write a node's URL as https://HOST:PORT, such as https://node.example.org:7443")


def join_url(host: str, port: int, scheme: str = "https") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

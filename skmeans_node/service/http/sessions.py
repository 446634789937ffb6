"""Signing a browser in. A one-time ticket is traded for a session, so no credential is ever in a URL or a cookie.

Each stands for the hash of a person's token, and so ends when that is revoked. None outlasts the node's process.
"""

import secrets
import time
from collections import OrderedDict

from starlette.requests import Request

from skmeans_node.service.users import token_hash

TICKET_SECONDS = 600
SESSION_SECONDS = 12 * 3600
_MOST_KEPT = 1_000


class Passes:
    def __init__(self, life_seconds: float) -> None:
        self._life_seconds = life_seconds
        self._issued: OrderedDict[str, tuple[str, float]] = OrderedDict()

    def issue(self, sha256: str) -> str:
        secret = secrets.token_urlsafe(32)
        self._issued[token_hash(secret)] = sha256, time.time() + self._life_seconds
        if len(self._issued) > _MOST_KEPT:
            self._issued.popitem(last=False)
        return secret

    def look_up(self, secret: str) -> str | None:
        sha256, expiry = self._issued.get(token_hash(secret), (None, 0.0))
        return sha256 if time.time() < expiry else None

    def redeem(self, secret: str) -> str | None:
        sha256 = self.look_up(secret)
        self._issued.pop(token_hash(secret), None)
        return sha256


def cookie_name(request: Request) -> str:
    """A browser shares a host's cookies among its ports, and two consoles may be open on loopback."""
    return f"skmeans-{request.url.port or 443}"

"""The ristretto255 group, by libsodium: for blinding ids, and for base transfers."""

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import ConfigError, ProtocolError

POINT_BYTES = 32


@cache
def _sodium() -> Any:
    """At import, rbcl writes its library to the temp folder, and would leave it there."""
    try:
        import rbcl
    except OSError:
        cause = "it cannot load libsodium, which sealed jobs need; set TMPDIR to a folder from which programs may run"
        raise ConfigError(cause, public=cause) from None
    with suppress(OSError):  # Windows cannot remove a library that is in use
        Path(sys.modules["rbcl._sodium"].lib_path).unlink()
    return rbcl


def hash_to_points(texts: Iterable[str]) -> bytes:
    from_hash = _sodium().crypto_core_ristretto255_from_hash
    return b"".join(from_hash(hashlib.sha512(b"skmeans id " + text.encode()).digest()) for text in texts)


def scalar_from(random_bytes: bytes) -> bytes:
    """It takes 64 uniform bytes."""
    scalar: bytes = _sodium().crypto_core_ristretto255_scalar_reduce(random_bytes)
    return scalar


def blind(scalar: bytes, points: bytes) -> bytes:
    times = _sodium().crypto_scalarmult_ristretto255
    try:
        return b"".join(times(scalar, points[at : at + POINT_BYTES]) for at in range(0, len(points), POINT_BYTES))
    except RuntimeError:
        raise ProtocolError("a site sent something that is not a point of the group") from None


def times_base(scalar: bytes) -> bytes:
    point: bytes = _sodium().crypto_scalarmult_ristretto255_base(scalar)
    return point


def add(left: bytes, right: bytes) -> bytes:
    point: bytes = _sodium().crypto_core_ristretto255_add(left, right)
    return point


def subtract(left: bytes, right: bytes) -> bytes:
    point: bytes = _sodium().crypto_core_ristretto255_sub(left, right)
    return point

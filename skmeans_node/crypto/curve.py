"""Blinding in the ristretto255 group, by libsodium. Blindings commute, so equal ids end as equal points."""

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
        cause = "it cannot load libsodium to match ids; set TMPDIR to a folder from which programs may run"
        raise ConfigError(cause, public=cause) from None
    with suppress(OSError):  # Windows cannot remove a library that is in use
        Path(sys.modules["rbcl._sodium"].lib_path).unlink()
    return rbcl


def hash_to_points(texts: Iterable[str]) -> bytes:
    from_hash = _sodium().crypto_core_ristretto255_from_hash
    return b"".join(from_hash(hashlib.sha512(b"skmeans id " + text.encode()).digest()) for text in texts)


def scalar_from(random_bytes: bytes) -> bytes:
    """From 64 uniform bytes."""
    scalar: bytes = _sodium().crypto_core_ristretto255_scalar_reduce(random_bytes)
    return scalar


def blind(scalar: bytes, points: bytes) -> bytes:
    times = _sodium().crypto_scalarmult_ristretto255
    try:
        return b"".join(times(scalar, points[at : at + POINT_BYTES]) for at in range(0, len(points), POINT_BYTES))
    except RuntimeError:
        raise ProtocolError("a blinded id is not a point of the group") from None

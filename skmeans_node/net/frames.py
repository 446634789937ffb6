"""Frames: a four-byte length, then that many bytes. An empty frame is a ping."""

import struct
from collections.abc import Iterator

from skmeans_node.spec.errors import ProtocolError

_LENGTH = struct.Struct(">I")


def framed(payload: bytes) -> bytes:
    return _LENGTH.pack(len(payload)) + payload


class FrameReader:
    """A frame over `max_bytes` is refused from its length, before any of it is kept."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(buffer)
            if length > self.max_bytes:
                raise ProtocolError(f"a frame of {length:,} bytes is over the limit of {self.max_bytes:,}")
            end = _LENGTH.size + length
            if len(buffer) < end:
                return
            with memoryview(buffer) as view:
                payload = bytes(view[_LENGTH.size : end])
            del buffer[:end]
            if payload:
                yield payload

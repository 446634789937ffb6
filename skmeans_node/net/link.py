"""One TLS 1.3 connection that carries frames: a four-byte length, then that many bytes. An empty frame is a ping.

It trusts exactly the certificates that it is given, and no authority. Until it is opened it accepts one small frame,
the greeting. After that, pings keep it alive through proxies and tell a slow peer from a gone one: they come from the
event loop, which never computes.
"""

import asyncio
import ssl
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import cast

from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError

_LENGTH = struct.Struct(">I")
PING_SECONDS = 2.0
SILENT_PINGS = 8  # counted, not timed, so that a pause of our own is not blamed on the peer
_MAX_GREETING_BYTES = 2**18
_MAX_UNSENT_BYTES = 4 * limits.MAX_FRAME_BYTES


def server_context(key_file: Path, client_certificates: Iterable[str]) -> ssl.SSLContext:
    context = _tls_context(ssl.PROTOCOL_TLS_SERVER, key_file)
    context.num_tickets = 0  # a resumed session would skip the check against today's roster
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata="".join(client_certificates))
    return context


def client_context(key_file: Path | None, server_certificate: str) -> ssl.SSLContext:
    """Make one for each peer: with the whole roster trusted, any site could answer for any other."""
    context = _tls_context(ssl.PROTOCOL_TLS_CLIENT, key_file)
    context.check_hostname = False
    context.load_verify_locations(cadata=server_certificate)
    return context


def _tls_context(side: ssl._SSLMethod, key_file: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if key_file is not None:
        context.load_cert_chain(key_file)
    return context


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


class Link(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader = FrameReader(_MAX_GREETING_BYTES)
        self._early: deque[bytes] = deque()
        self._greeted = asyncio.Event()
        self._on_frame: Callable[[bytes], None] | None = None
        self._on_close: Callable[[], None] | None = None
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._n_silent = 0
        self.closed = asyncio.Event()
        self.cause = "the connection was closed"

    @property
    def peer_certificate(self) -> bytes | None:
        session = self._transport.get_extra_info("ssl_object") if self._transport else None
        return cast(bytes, session.getpeercert(binary_form=True)) if session else None

    async def greeting(self) -> bytes:
        await self._greeted.wait()
        if not self._early:
            raise ConnectionResetError(self.cause)
        return self._early.popleft()

    def trust(self) -> None:
        """The peer is authenticated, so it may send frames of full size."""
        self._reader.max_bytes = limits.MAX_FRAME_BYTES

    def open(self, on_frame: Callable[[bytes], None], on_close: Callable[[], None]) -> None:
        self._on_frame, self._on_close = on_frame, on_close
        if self.closed.is_set():
            on_close()
            return
        self._ping()
        while self._early and not self.closed.is_set():
            on_frame(self._early.popleft())

    def send(self, payload: bytes) -> None:
        if self._transport is None or self._transport.is_closing():
            return
        if self._transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self._loop.call_soon(self.close, "the peer does not read what it is sent")
        else:
            self._transport.write(framed(payload))

    def close(self, cause: str = "the connection was closed", *, flush: bool = False) -> None:
        if self.closed.is_set():
            return
        self.cause = cause
        self.closed.set()
        self._greeted.set()
        if self._timer is not None:
            self._timer.cancel()
        transport, self._transport = self._transport, None
        if transport is not None:
            (transport.close if flush else transport.abort)()
        on_close, self._on_frame, self._on_close = self._on_close, None, None
        if on_close is not None:
            on_close()

    def _ping(self) -> None:
        self._n_silent += 1
        if self._n_silent > SILENT_PINGS:
            self.close(f"it was silent for {SILENT_PINGS * PING_SECONDS:.0f} s")
        else:
            self.send(b"")
            self._timer = self._loop.call_later(PING_SECONDS, self._ping)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.closed.is_set():
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._n_silent = 0
        try:
            for payload in self._reader.feed(data):
                if self.closed.is_set():
                    return
                if self._on_frame is not None:
                    self._on_frame(payload)
                else:
                    self._early.append(payload)
                    self._greeted.set()
        except ProtocolError as error:
            self.close(str(error))

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

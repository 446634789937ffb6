"""One TLS connection that carries frames.

Until it is opened it accepts one small frame, the greeting. After that, pings keep it alive through
proxies and tell a slow peer from a gone one: they come from the event loop, which never computes.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import cast

from skmeans_node.net.frames import FrameReader, framed
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError

PING_SECONDS = 2.0
SILENT_PINGS = 8  # counted, not timed, so that a pause of our own is not blamed on the peer

_MAX_GREETING_BYTES = 2**18
_MAX_UNSENT_BYTES = 4 * limits.MAX_FRAME_BYTES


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

"""Streams of words between sites, for programs that run off the event loop.

A program is a coroutine that awaits only these streams. `run` steps it in the job's thread, and carries its
frames between the steps. No length is ever sent: a reader must know it from public shapes. A writer
stays within a window of its reader, who acknowledges with empty frames, so the dealer cannot flood.

An exchange is: send, take a `turn`, receive. Programs that run `together` share their exchanges.
"""

import math
import types
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skmeans_node.mpc.shares import Shape

T = TypeVar("T")

FRAME_BYTES = 2**20
ACKNOWLEDGED_BYTES = 8 * FRAME_BYTES
WINDOW = 4  # acknowledgements that may be due
_TURN = -1  # handed over in place of a sender


class Channels(Protocol):
    def send_bytes(self, to: int, data: bytes) -> None: ...

    async def receive_bytes(self, sender: int) -> bytes: ...


@dataclass
class _Stream:
    unsent: bytearray = field(default_factory=bytearray)
    unread: deque[memoryview] = field(default_factory=deque)
    sent_bytes: int = 0
    received_bytes: int = 0
    n_acknowledged: int = 0

    @property
    def n_due(self) -> int:
        return self.sent_bytes // ACKNOWLEDGED_BYTES - self.n_acknowledged


@dataclass(frozen=True)
class _Done:
    value: Any


@types.coroutine
def _hand_over(sender: int | None) -> Generator[int | None, bytes, bytes]:
    """Let `run` send what is waiting, and fetch the next frame of `sender`, if one is named."""
    return (yield sender)


def _step(steps: Generator[int | None, Any, Any], frame: bytes | None) -> int | _Done | None:
    try:
        return steps.send(frame)
    except StopIteration as end:
        return _Done(end.value)


async def turn() -> None:
    """Ends the sending half of an exchange. The dealer takes its turns too, to keep the holders' order."""
    await _hand_over(_TURN)


async def together(*programs: Coroutine[Any, Any, Any]) -> list[Any]:
    """Their results, in as many exchanges as the longest of them takes."""
    running, results = {at: program.__await__() for at, program in enumerate(programs)}, {}
    try:
        while True:
            for at, steps in list(running.items()):
                wanted = _step(steps, None)
                while not isinstance(wanted, _Done) and wanted != _TURN:
                    wanted = _step(steps, await _hand_over(wanted))
                if isinstance(wanted, _Done):
                    results[at] = wanted.value
                    del running[at]
            if not running:
                return [results[at] for at in range(len(programs))]
            await turn()
    finally:
        for program in programs:
            program.close()


class Streams:
    def __init__(self, channels: Channels, compute: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        self._channels = channels
        self._compute = compute
        self._by_site: defaultdict[int, _Stream] = defaultdict(_Stream)
        self._outbox: deque[tuple[int, bytes]] = deque()
        self.n_exchanges = 0

    async def run(self, program: Callable[[], Awaitable[T]]) -> T:
        """When it returns, nothing of these streams is in flight to us, so the channels are free for other use."""

        def lazily() -> Generator[int | None, Any, T]:  # a job may be cancelled before the first step
            return (yield from self._to_the_end(program).__await__())

        steps, frame = lazily(), None
        while True:
            wanted = await self._compute(partial(self._advance, steps, frame))
            while self._outbox:
                self._channels.send_bytes(*self._outbox.popleft())
            if isinstance(wanted, _Done):
                value: T = wanted.value
                return value
            frame = None if wanted is None else await self._channels.receive_bytes(wanted)

    def _advance(self, steps: Generator[int | None, Any, Any], frame: bytes | None) -> int | _Done | None:
        while (wanted := _step(steps, frame)) == _TURN:
            self.n_exchanges, frame = self.n_exchanges + 1, None
        return wanted

    async def _to_the_end(self, program: Callable[[], Awaitable[T]]) -> T:
        value = await program()
        self._frame_all()
        for site, stream in self._by_site.items():
            while stream.n_due:
                await self._take_frame(site)
        return value

    async def send(self, to: int, words: NDArray[Any]) -> None:
        stream, data = self._by_site[to], _bytes_of(np.ascontiguousarray(words, words.dtype.newbyteorder("<")))
        while data:
            room = FRAME_BYTES - len(stream.unsent)
            stream.unsent += data[:room]
            data = data[room:]
            if len(stream.unsent) == FRAME_BYTES:
                await self.flush()
                while stream.n_due > WINDOW:
                    await self._take_frame(to)

    async def receive(self, sender: int, shape: Shape, dtype: DTypeLike = "<u8") -> NDArray[Any]:
        words, unread = np.empty(math.prod(shape), dtype), self._by_site[sender].unread
        space = _bytes_of(words)
        while space:
            while not unread:
                await self._take_frame(sender)
            frame = unread.popleft()
            count = min(len(frame), len(space))
            space[:count] = frame[:count]
            space = space[count:]
            if count < len(frame):
                unread.appendleft(frame[count:])
        return words.reshape(shape)

    async def flush(self) -> None:
        """It also ends the step, which is when a cancelled job can stop."""
        self._frame_all()
        await _hand_over(None)

    def _frame_all(self) -> None:
        for site, stream in self._by_site.items():
            if stream.unsent:
                self._outbox.append((site, bytes(stream.unsent)))
                stream.sent_bytes += len(stream.unsent)
                stream.unsent.clear()

    async def _take_frame(self, sender: int) -> None:
        self._frame_all()
        stream, frame = self._by_site[sender], await _hand_over(sender)
        if not frame:
            stream.n_acknowledged += 1
            return
        stream.unread.append(memoryview(frame))
        before, stream.received_bytes = stream.received_bytes, stream.received_bytes + len(frame)
        if stream.received_bytes // ACKNOWLEDGED_BYTES > before // ACKNOWLEDGED_BYTES:
            self._outbox.append((sender, b""))


def _bytes_of(words: NDArray[Any]) -> memoryview:
    return words.reshape(-1).view(np.uint8).data

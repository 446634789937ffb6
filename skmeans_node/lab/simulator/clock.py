"""An event loop whose time jumps to the next timer, so that an hour's wait takes no time."""

import asyncio
import selectors


class Hang(AssertionError):
    """Every task waits, and nothing is left that could wake one."""


class _Skipping(selectors.SelectSelector):
    now_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise Hang(f"nothing can happen after {self.now_seconds:.3f} s")
        self.now_seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _Skipping()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.now_seconds

"""Wakes those who follow the node, such as a page of live progress."""

import asyncio
from contextlib import suppress


class Changes:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def note(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, seconds: float) -> None:
        """Until a job, a round or a link changes, or that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()

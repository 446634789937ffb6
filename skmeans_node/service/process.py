"""A node as a process: its event loop, its signals and its exit."""

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

import uvloop

from skmeans_node.log import log_to_stderr
from skmeans_node.service.daemon import Daemon


def run_nodes(daemons: Sequence[Daemon], *, stop_with: int | None = None) -> NoReturn:
    """Until SIGTERM or SIGINT, or until the descriptor `stop_with` closes."""

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: None)  # settings are reloaded anyway
        if stop_with is not None:
            loop.add_reader(stop_with, stop.set)
        await asyncio.gather(*(daemon.serve(stop) for daemon in daemons))

    log_to_stderr()
    os.umask(0o077)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(serve())
        # The state is stored and closed. A job's thread may still be computing, and cannot be interrupted.
        logging.shutdown()
        os._exit(0)

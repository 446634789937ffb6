import asyncio
import logging
import os
import signal
import socket
import sqlite3
import sys

import click

from skmeans_node.cli.options import site_option
from skmeans_node.errors import SkmeansError
from skmeans_node.log import log_to_stderr
from skmeans_node.site.folder import SiteFolder


@click.command("node")
@site_option
@click.option("--attached", type=int, hidden=True, help="A listening socket's descriptor; stop when stdin closes.")
def command(folder: SiteFolder, attached: int | None) -> None:
    """Run this site's node until SIGTERM or Ctrl-C. It logs JSON lines to standard error."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # nothing is open yet
    import uvloop

    log_to_stderr()
    os.umask(0o077)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        try:
            runner.run(_serve(folder, attached))
        except sqlite3.Error as error:
            raise SkmeansError(f"cannot use the node's state in {folder.state}: {error}") from None
        # The state is stored and closed. A job's thread may still be computing, and cannot be interrupted.
        logging.shutdown()
        os._exit(0)


async def _serve(folder: SiteFolder, attached: int | None) -> None:
    from skmeans_node.node.daemon import Daemon  # slow to import, and `skmeans --help` loads this file

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)  # settings are reloaded anyway
    if attached is not None:
        loop.add_reader(sys.stdin.fileno(), stop.set)
    await Daemon(folder, None if attached is None else socket.socket(fileno=attached)).serve(stop)

"""The commands that run until they are stopped: node and console."""

import asyncio
import gc
import os
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress

import click

from skmeans_node.cli.options import site_option, with_client
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.client import Client
from skmeans_node.service.credential import Endpoint
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.urls import join_url

_CHUNK_BYTES = 2**16
_YOUNG_OBJECTS = 2_000  # `main` raises it for commands that end soon, where garbage does no harm
_UNREACHABLE = (
    b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The node cannot be reached. Load this page again once it is running.\n"
)


@click.command("node")
@click.option("--start-over", is_flag=True, help="Set damaged or missing state aside. What was spent stays spent.")
@site_option
def node_command(start_over: bool, folder: SiteFolder) -> None:
    """Run this site's node until SIGTERM or Ctrl-C. It logs JSON lines to standard error."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # nothing is open yet
    # Slow to import, and `skmeans --help` loads this file.
    from skmeans_node.service.daemon import Daemon, run_nodes
    from skmeans_node.service.http.upload_port import serving_api_and_uploads

    gc.freeze()  # what the imports made stays, so a collection has little to look at
    gc.set_threshold(_YOUNG_OBJECTS)
    run_nodes([Daemon(folder, serving_api_and_uploads, starts_over=start_over)])


@click.command("console")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="Of the page.  [default: any free one]")
@click.option(
    "--in-container",
    is_flag=True,
    help="Listen on every interface, for a port that the container publishes on its host's loopback only.",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@with_client
def console_command(client: Client, port: int, in_container: bool, no_browser: bool) -> None:
    """Open the node's console in a browser, signed in, and serve it until Ctrl-C."""
    client.await_node()
    try:
        listening = socket.create_server(("0.0.0.0" if in_container else "127.0.0.1", port))
    except OSError:
        raise SkmeansError(f"cannot listen on port {port}, which may be in use; name another with --port") from None
    # The relay stores nothing. An exception from a signal could land inside its loop, and leave that waiting for ever.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: os._exit(128 + received))
    with listening:
        link = join_url("127.0.0.1", listening.getsockname()[1], "http") + client.sign_in_path()
        click.echo(link)
        click.echo("This link signs you in once, within ten minutes. Ctrl-C closes the console.", err=True)
        if not (no_browser or in_container):
            # On a thread, since a browser that runs in the terminal blocks until it ends.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        asyncio.run(_relay(listening, client.endpoint))


async def _relay(listening: socket.socket, find_node: Callable[[], Endpoint]) -> None:
    """Lead a plain loopback port to the node's pinned connection, so that a browser shows no certificate warning.

    It passes bytes and holds no credential: whoever reaches it must sign in at the node like anyone else. It finds the
    node anew for each connection, as the node may have restarted.
    """

    async def connect(from_browser: asyncio.StreamReader, to_browser: asyncio.StreamWriter) -> None:
        with closing(to_browser), suppress(OSError, asyncio.CancelledError):
            if not (first := await from_browser.read(_CHUNK_BYTES)):
                return  # browsers open connections that they may never use
            try:
                from_node, to_node = await _dial(find_node())
            except (OSError, SkmeansError):
                to_browser.write(_UNREACHABLE)
                return
            with closing(to_node):
                to_node.write(first)
                await asyncio.gather(_pump(from_browser, to_node), _pump(from_node, to_browser))

    async with await asyncio.start_server(connect, sock=listening):
        await asyncio.Event().wait()


async def _dial(node: Endpoint) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    sock = await asyncio.to_thread(node.open_socket, limits.HANDSHAKE_SECONDS)
    async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
        reader, writer = await asyncio.open_connection(
            sock=sock, ssl=node.tls_context(), server_hostname=node.address[0]
        )
    if not node.is_shown_by(writer.get_extra_info("ssl_object")):
        writer.transport.abort()
        raise ConnectionRefusedError
    return reader, writer


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()

"""A plain loopback port that leads to a node over its pinned connection, so a browser shows no certificate warning.

It passes bytes and holds no credential. Whoever reaches it must sign in at the node like anyone else.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from skmeans_node.service.credential import Endpoint
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError

_CHUNK_BYTES = 2**16
_UNREACHABLE = (
    b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The node cannot be reached. Load this page again once it is running.\n"
)


async def relay(listening: socket.socket, find_node: Callable[[], Endpoint]) -> None:
    """For ever. It finds the node anew for each connection, as the node may have restarted."""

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
    async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
        reader, writer = await asyncio.open_connection(*node.address, ssl=node.tls_context())
    if not node.is_shown_by(writer.get_extra_info("ssl_object")):
        writer.transport.abort()
        raise ConnectionRefusedError
    return reader, writer


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()

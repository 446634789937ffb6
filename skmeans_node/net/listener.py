"""Accepts connections, and bounds what those that have not authenticated can hold.

Past the limit, the oldest connection of the busiest address makes room, so a crowd on the port cannot
keep a real peer out.
"""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from skmeans_node.crypto.identity import clock_reading
from skmeans_node.log import log
from skmeans_node.net.dial import NOT_YET_VALID
from skmeans_node.net.link import Link
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ConfigError, ProtocolError

_QUIET_SECONDS = 10.0  # between log lines about strangers
_RECENT_SECONDS = 10.0  # a site that is turned away dials again well within this
_TLS_HANDSHAKE = b"\x16"
SLOW_CLOCK = "refuses a caller because its own clock is behind the day on which the caller's certificate was made"


def listen(host: str, port: int, setting: str = "listen") -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}; check `{setting}` in site.toml") from None


async def _first_byte(connection: socket.socket) -> bytes:
    """It stays unread. On failure the connection is closed, since no transport owns it yet."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(connection, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection)
        return connection.recv(1, socket.MSG_PEEK)
    except BaseException:
        connection.close()
        raise


class Listener:
    """`admit` authenticates a link and opens it, or raises. `new_link` makes any protocol that has `close`."""

    def __init__(
        self,
        sock: socket.socket,
        context: ssl.SSLContext,
        admit: Callable[[Any], Awaitable[None]],
        new_link: Callable[[], Any] = Link,
    ) -> None:
        self._new_link = new_link
        self.context = context
        self._socket = sock
        self._admit = admit
        self._pending: dict[asyncio.Task[None], str] = {}
        self._n_rejected = 0
        self._quiet_until = 0.0
        self._mismatches: dict[str, float] = {}  # by cause, when it was last seen
        sock.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    async def close(self) -> None:
        tasks = [self._accepting, *self._pending]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._socket.close()

    def recent_mismatches(self) -> list[str]:
        """List the recent problems with certificates. No such caller has proved a name, so none is known."""
        now = asyncio.get_running_loop().time()
        return [cause for cause, when in self._mismatches.items() if now - when < _RECENT_SECONDS]

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, address = await loop.sock_accept(self._socket)
            except OSError:  # out of descriptors, or the peer left first
                await asyncio.sleep(0.05)
                continue
            if len(self._pending) >= limits.MAX_UNAUTHENTICATED:
                self._evict()
            task = asyncio.create_task(self._greet(connection, address[0]))
            self._pending[task] = address[0]
            task.add_done_callback(lambda done: self._pending.pop(done, None))
            await asyncio.sleep(0)  # the task takes the socket before it can be evicted

    def _evict(self) -> None:
        busiest = Counter(self._pending.values()).most_common(1)[0][0]
        oldest = next(task for task, host in self._pending.items() if host == busiest)
        del self._pending[oldest]
        oldest.cancel()
        self._note(busiest, f"over {limits.MAX_UNAUTHENTICATED} connections have not authenticated")

    async def _greet(self, connection: socket.socket, host: str) -> None:
        link, admitted, is_handshaking = self._new_link(), False, False
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                is_handshaking = await _first_byte(connection) == _TLS_HANDSHAKE
                await loop.connect_accepted_socket(lambda: link, connection, ssl=self.context)
                is_handshaking = False
                await self._admit(link)
                admitted = True
        except ssl.SSLCertVerificationError as error:
            if error.verify_code == NOT_YET_VALID:
                self._mismatches[SLOW_CLOCK] = loop.time()
                self._note(host, f"its certificate is not valid yet, since {clock_reading()}")
            else:
                self._mismatches["refuses a caller whose certificate is not in its roster, or has expired"] = (
                    loop.time()
                )
                self._note(host, f"its certificate is not in the roster, or has expired ({error.verify_message})")
        except ProtocolError as error:
            self._note(host, str(error))
        except OSError as error:
            reason = getattr(error, "reason", None) or type(error).__name__
            # A caller that distrusts our certificate hangs up, with or without an alert. A port check sends nothing.
            if is_handshaking and (isinstance(error, ConnectionError) or "ALERT" in reason):
                self._mismatches["has a caller that hangs up on seeing its certificate"] = loop.time()
            self._note(host, reason)
        finally:
            if not admitted:
                link.close()

    def _note(self, host: str, cause: str) -> None:
        self._n_rejected += 1
        now = asyncio.get_running_loop().time()
        if now >= self._quiet_until:
            log("connection rejected", level="warning", host=host, cause=cause, count=self._n_rejected)
            self._quiet_until, self._n_rejected = now + _QUIET_SECONDS, 0

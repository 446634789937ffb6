"""A site's links: one to P1, and one to its ring successor where that can be reached.

Each link has one dialling side, which retries for ever. A peer is who its certificate says, never
who it claims to be.
"""

import asyncio
import random
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from skmeans_node.crypto.roster import Card, Outline, Roster
from skmeans_node.log import log
from skmeans_node.net import tls
from skmeans_node.net.dial import Hello, Unreachable, dial, read_hello
from skmeans_node.net.link import Link
from skmeans_node.net.listener import Listener
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import encode

_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 4.0


class Receiver(Protocol):
    def link_up(self, peer: str) -> None: ...

    def link_down(self, peer: str) -> None: ...

    def received(self, peer: str, data: bytes) -> None: ...


class Network(Protocol):
    """Delivery is in order while a link is up. What is in flight when it goes down is lost."""

    def send(self, peer: str, data: bytes) -> None: ...

    def roster_of(self, peer: str) -> Outline | None:
        """The peer's roster, or None while there is no link."""

    def problem_with(self, peer: str) -> str | None: ...


def dialled_by(name: str, roster: Roster) -> list[Card]:
    if name == roster.p1:
        return []
    cards = [roster.card(peer) for peer in dict.fromkeys([roster.p1, roster.successor(name)])]
    return [card for card in cards if card.address is not None]


@dataclass(frozen=True)
class _Peer:
    link: Link
    roster: Outline


class Mesh:
    def __init__(self, name: str, listening: socket.socket | None) -> None:
        self._name = name
        self._listening = listening
        self._listener: Listener | None = None
        self._dialling: list[asyncio.Task[None]] = []
        self._peers: dict[str, _Peer] = {}
        self._dialled: set[str] = set()
        self._problems: dict[str, str] = {}

    def start(self, receiver: Receiver, roster: Roster, key_file: Path) -> None:
        """Call it again after `disconnect`, with a new roster or key."""
        self._receiver = receiver
        self._hello = Hello(roster=roster.outline)
        others = [card for card in roster.sites if card.name != self._name]
        self._names = {card.der: card.name for card in others}
        if self._listening is not None:
            context = tls.server_context(key_file, (card.certificate for card in others))
            self._listener = self._listener or Listener(self._listening, context, self._admit)
            self._listener.context = context
        cards = dialled_by(self._name, roster)
        self._dialled = {card.name for card in cards}
        for card in cards:
            context = tls.client_context(key_file, card.certificate)
            self._dialling.append(asyncio.create_task(self._keep_linked(card, context)))

    def disconnect(self) -> None:
        for task in self._dialling:
            task.cancel()
        self._dialling, self._names = [], {}
        for peer in list(self._peers.values()):
            peer.link.close(flush=True)
        self._problems.clear()

    async def close(self) -> None:
        dialling = self._dialling
        self.disconnect()
        await asyncio.gather(*dialling, return_exceptions=True)
        if self._listener is not None:
            await self._listener.close()

    def send(self, peer: str, data: bytes) -> None:
        if peer in self._peers:
            self._peers[peer].link.send(data)

    def roster_of(self, peer: str) -> Outline | None:
        return self._peers[peer].roster if peer in self._peers else None

    def problem_with(self, peer: str) -> str | None:
        is_awaited = peer not in self._peers and peer not in self._dialled
        if is_awaited and self._listener is not None and (causes := self._listener.recent_mismatches()):
            return (
                f"{self._name} {' and '.join(causes)}; if that is {peer}, their rosters probably differ: "
                "compare the fingerprints that `skmeans check` shows"
            )
        return self._problems.get(peer)

    async def _keep_linked(self, card: Card, context: ssl.SSLContext) -> None:
        loop, pause = asyncio.get_running_loop(), _FIRST_RETRY_SECONDS
        while True:
            try:
                link, theirs = await dial(card, context, self._hello)
            except Unreachable as error:
                if self._problems.get(card.name) != str(error):
                    log("cannot reach a site", level="warning", peer=card.name, cause=str(error))
                self._problems[card.name] = str(error)
            else:
                opened = loop.time()
                self._open(card.name, link, theirs)
                await link.closed.wait()
                if loop.time() - opened > _LONGEST_RETRY_SECONDS:
                    pause = _FIRST_RETRY_SECONDS
            await asyncio.sleep(pause * random.uniform(0.5, 1.0))
            pause = min(1.5 * pause, _LONGEST_RETRY_SECONDS)

    async def _admit(self, link: Link) -> None:
        theirs = read_hello(await link.greeting())
        name = self._names.get(link.peer_certificate or b"")
        if name is None:
            raise ProtocolError("its certificate is not in the roster")
        link.trust()
        link.send(encode(self._hello))
        if theirs.probe:
            link.close(flush=True)
        else:
            self._open(name, link, theirs)

    def _open(self, name: str, link: Link, theirs: Hello) -> None:
        if name in self._peers:
            self._peers[name].link.close("it connected anew")

        def closed() -> None:
            del self._peers[name]
            self._problems[name] = link.cause
            log("link down", level="warning", peer=name, cause=link.cause)
            self._receiver.link_down(name)

        self._peers[name] = _Peer(link, theirs.roster)
        self._problems.pop(name, None)
        log("link up", peer=name)
        self._receiver.link_up(name)
        link.open(lambda data: self._receiver.received(name, data), closed)

"""A site's links: one to each coordinator, and one to each ring successor that can be reached.

The dialling side retries for ever. A peer is who its certificate says, never who it claims to be.
"""

import asyncio
import random
import socket
import ssl
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from skmeans_node.crypto.roster import Card, Outline, Roster
from skmeans_node.log import log
from skmeans_node.net.dial import Hello, OtherRelease, Unreachable, dial, read_hello
from skmeans_node.net.link import Link, client_context, server_context
from skmeans_node.net.listener import SLOW_CLOCK, Listener
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import encode

_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 4.0


class Receiver(Protocol):
    def link_up(self, peer: str) -> None: ...

    def link_down(self, peer: str) -> None: ...

    def received(self, peer: str, data: bytes) -> None: ...

    async def answer_probe(self, peer: str) -> list[bytes]: ...


class Network(Protocol):
    """Delivery is in order while a link is up. What is in flight when it goes down is lost."""

    def send(self, peer: str, data: bytes) -> None: ...

    def roster_of(self, peer: str) -> Outline | None:
        """Return the peer's roster, or None while there is no link."""

    def problem_with(self, peer: str) -> str | None: ...

    def also_dial(self, peers: Collection[str]) -> None:
        """Dial these beside the roster's own, in place of those given before. A link that is up stays up."""


@dataclass(frozen=True)
class _Peer:
    link: Link
    roster: Outline


class Mesh:
    def __init__(self, name: str, listening: socket.socket | None) -> None:
        self.proxy_url: str | None = None  # of site.toml; it serves from the next dial on
        self._name = name
        self._listening = listening
        self._listener: Listener | None = None
        self._dialling: dict[str, asyncio.Task[None]] = {}
        self._peers: dict[str, _Peer] = {}
        self._problems: dict[str, str] = {}

    def start(self, receiver: Receiver, roster: Roster, key_file: Path) -> None:
        """Call it again after `disconnect`, with a new roster or key."""
        self._receiver = receiver
        self._hello = Hello(roster=roster.outline)
        others = [card for card in roster.sites if card.name != self._name]
        self._names = {card.der: card.name for card in others}
        if self._listening is not None:
            context = server_context(key_file, (card.certificate for card in others))
            self._listener = self._listener or Listener(self._listening, context, self._admit)
            self._listener.context = context
        self._roster, self._key_file = roster, key_file
        self.also_dial(())

    def also_dial(self, peers: Collection[str]) -> None:
        wanted = {*self._roster.dialled_by(self._name), *peers}
        for name in self._dialling.keys() - wanted:
            self._dialling.pop(name).cancel()
        for card in map(self._roster.card, wanted - self._dialling.keys()):
            context = client_context(self._key_file, card.certificate)
            self._dialling[card.name] = asyncio.create_task(self._keep_linked(card, context))

    def disconnect(self) -> None:
        self._names = {}
        for peer in list(self._peers.values()):
            peer.link.close(flush=True)
        while self._dialling:
            self._dialling.popitem()[1].cancel()
        self._problems.clear()

    async def close(self) -> None:
        dialling = list(self._dialling.values())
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
        is_awaited = peer not in self._peers and peer not in self._dialling
        if is_awaited and self._listener is not None and (causes := self._listener.recent_mismatches()):
            if SLOW_CLOCK in causes:
                return f"{self._name} {SLOW_CLOCK}; set that clock"
            return (
                f"{self._name} {' and '.join(causes)}; if that is {peer}, their rosters probably differ, or a clock is "
                "wrong: `skmeans check` at both names a wrong clock, and shows the fingerprints to compare"
            )
        return self._problems.get(peer)

    async def _keep_linked(self, card: Card, context: ssl.SSLContext) -> None:
        loop, pause = asyncio.get_running_loop(), _FIRST_RETRY_SECONDS
        while True:
            if card.name not in self._peers:  # else it has dialled us
                await self._dial(card, context)
            if card.name in self._peers:
                opened = loop.time()
                await self._peers[card.name].link.closed.wait()
                if loop.time() - opened > _LONGEST_RETRY_SECONDS:
                    pause = _FIRST_RETRY_SECONDS
            await asyncio.sleep(pause * random.uniform(0.5, 1.0))
            pause = min(1.5 * pause, _LONGEST_RETRY_SECONDS)

    async def _dial(self, card: Card, context: ssl.SSLContext) -> None:
        try:
            self._open(card.name, *await dial(card, context, self._hello, self.proxy_url))
        except Unreachable as error:
            self._note_problem(card.name, str(error))

    def _note_problem(self, name: str, problem: str) -> None:
        if self._problems.get(name) != problem:
            log("cannot reach a site", level="warning", peer=name, cause=problem)
        self._problems[name] = problem

    async def _admit(self, link: Link) -> None:
        greeting = await link.greeting()
        name = self._names.get(link.peer_certificate or b"")
        if name is None:
            raise ProtocolError("its certificate is not in the roster")
        link.send(encode(self._hello))  # also to another release, which can then name ours
        try:
            theirs = read_hello(greeting)
        except OtherRelease as error:
            self._note_problem(name, str(error))
            link.close(flush=True)
            return
        link.trust()
        if theirs.probe:
            for data in await self._receiver.answer_probe(name):
                link.send(data)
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

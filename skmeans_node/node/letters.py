"""A question from one site to another, and its answer, over their own link or through a coordinator."""

import asyncio
from collections.abc import Awaitable, Callable

from skmeans_node.crypto.identity import is_signed
from skmeans_node.node.failures import explain
from skmeans_node.node.links import Links
from skmeans_node.node.messages import Letter
from skmeans_node.node.site import Site
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.wire import Message, Text, decode, digest, encode

_MOST_AT_ONCE = 16
_LINK_SECONDS = 8.0
_POLL_SECONDS = 0.1


class _Note(Message):
    number: bytes  # random, so that no earlier answer fits
    is_answer: bool
    body: bytes = b""
    problem: Text | None = None


class Declined(SkmeansError):
    """The other site answered, and said no."""


class PeerRequests:
    def __init__(self, site: Site, links: Links, answer: Callable[[str, bytes], Awaitable[bytes]]) -> None:
        self._site = site
        self._links = links
        self._answer = answer
        self._awaited: dict[tuple[str, bytes], asyncio.Future[_Note]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def ask(self, to: str, question: Message, seconds: float) -> bytes:
        number = self._site.machine.random_bytes(16)
        answer = self._awaited[to, number] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait_for(self._linked(to), _LINK_SECONDS)
            self._send(to, _Note(number=number, is_answer=False, body=encode(question)))
            note: _Note = await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            raise SkmeansError(
                f"{to} does not answer; its node must be running and linked (`skmeans status`)"
            ) from None
        finally:
            del self._awaited[to, number]
        if note.problem is not None:
            raise Declined(f"at {to}: {note.problem}")
        return note.body

    async def _linked(self, to: str) -> None:
        """A node that was started a moment ago is still dialling."""
        while not (self._site.is_up(to) or ((news := self._links.news().get(to)) is not None and news.up)):
            await asyncio.sleep(_POLL_SECONDS)

    def hear(self, peer: str, letter: Letter) -> None:
        site = self._site
        if letter.to != site.name:
            if site.name in site.roster.coordinators and peer == letter.sender:
                site.send(letter.to, letter)
            return
        card = site.roster.card(letter.sender) if letter.sender in site.roster.positions else None
        if card is None or not is_signed(card.parsed, "letter", digest(letter.to, letter.content), letter.signature):
            raise ProtocolError("a letter is not signed by its sender")
        note = decode(letter.content, _Note)
        if note.is_answer:
            if (answer := self._awaited.get((letter.sender, note.number))) and not answer.done():
                answer.set_result(note)
        elif len(self._tasks) < _MOST_AT_ONCE:
            self._tasks.add(task := asyncio.create_task(self._reply(letter.sender, note)))
            task.add_done_callback(self._tasks.discard)

    async def _reply(self, to: str, question: _Note) -> None:
        try:
            note = _Note(number=question.number, is_answer=True, body=await self._answer(to, question.body))
        except Exception as error:
            note = _Note(number=question.number, is_answer=True, problem=explain(error).public[:4_000])
        self._send(to, note)

    def _send(self, to: str, note: _Note) -> None:
        site, content = self._site, encode(note)
        letter = Letter(
            sender=site.name, to=to, content=content, signature=site.identity.sign("letter", digest(to, content))
        )
        site.send(next(filter(site.is_up, [to, *site.roster.coordinators]), to), letter)

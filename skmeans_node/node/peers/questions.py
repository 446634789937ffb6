"""Questions to other sites that are no part of a job, and their answers. No allowance is touched.

A question goes straight to a linked site, and else through a coordinator.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Sequence

from skmeans_node.crypto.identity import is_signed
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.node.peers.links import Links
from skmeans_node.node.peers.messages import Inquiry, Letter, SiteOffers, explain
from skmeans_node.node.peers.offers import offer_of, tells_of_table
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.site import Site, Tasks
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.wire import Message, Text, decode, digest, encode
from skmeans_node.tables.column import Column

_ANSWER_SECONDS = 5.0
_READING_SECONDS = 3.0  # after which a site answers from its settings, and goes on reading for the next time
_FRESH_SECONDS = 30.0
_MOST_INQUIRIES = 4_096  # that are answered at once
_MOST_REQUESTS = 16  # likewise
_LINK_SECONDS = 8.0
_POLL_SECONDS = 0.1


class Inquiries:
    """Asks sites what they offer. A site shows a dataset to those that share a cohort with it or may submit on it."""

    def __init__(self, site: Site, links: Links) -> None:
        self._site = site
        self._links = links
        self._numbers = itertools.count()
        self._awaited: dict[tuple[int, str], asyncio.Future[list[DatasetOffer]]] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}
        self.tasks = Tasks()

    async def gather(
        self, sites: Collection[str], dataset: str | None = None, asker: str | None = None
    ) -> dict[str, list[DatasetOffer]]:
        """Return the offers of the sites that answer in time."""
        site, number, news = self._site, next(self._numbers), self._links.news()
        relay = next(filter(site.is_up, site.roster.coordinators), None)
        answers: dict[str, asyncio.Future[list[DatasetOffer]]] = {}
        for name in sites:
            inquiry = Inquiry(number=number, sender=site.name, site=name, asker=asker or site.name, dataset=dataset)
            hop = name if site.is_up(name) else relay
            if name == site.name:
                answers[name] = asyncio.ensure_future(self._own_offers(inquiry))
            elif hop and (site.is_up(name) or (name in news and news[name].up)):
                answers[name] = self._awaited[number, name] = asyncio.get_running_loop().create_future()
                site.send(hop, inquiry)
        try:
            if answers:
                await asyncio.wait(answers.values(), timeout=_ANSWER_SECONDS)
            return {name: answer.result() for name, answer in answers.items() if answer.done()}
        finally:
            for name, answer in answers.items():
                answer.cancel()
                self._awaited.pop((number, name), None)

    def hear(self, peer: str, message: Inquiry | SiteOffers) -> None:
        site = self._site
        origin, to = (message.sender, message.site) if isinstance(message, Inquiry) else (message.site, message.to)
        if peer not in site.roster.coordinators and (peer != origin or getattr(message, "asker", peer) != peer):
            return
        if to != site.name:
            if site.name in site.roster.coordinators and peer == origin:
                site.send(to, message)
        elif isinstance(message, Inquiry):
            if len(self.tasks) < _MOST_INQUIRIES:
                self.tasks.spawn(self._answer(peer, message))
        elif (answer := self._awaited.get((message.number, origin))) and not answer.done():
            answer.set_result(message.datasets)

    async def _answer(self, hop: str, inquiry: Inquiry) -> None:
        datasets = await self._own_offers(inquiry)
        self._site.send(hop, SiteOffers(number=inquiry.number, site=inquiry.site, to=inquiry.sender, datasets=datasets))

    async def _own_offers(self, inquiry: Inquiry) -> list[DatasetOffer]:
        site, asker = self._site, inquiry.asker
        is_partner = asker == site.name or asker in site.roster.partners_of(site.name)
        try:
            shown = {
                name: dataset
                for name, dataset in site.machine.datasets().items()
                if inquiry.dataset in (None, name) and (is_partner or asker in (dataset.submitters or [asker]))
            }
        except SkmeansError:  # `status` at this site has a notice for that
            return []
        if reading := [self._reading[name] for name, dataset in shown.items() if self._starts_reading(name, dataset)]:
            await asyncio.wait(reading, timeout=_READING_SECONDS)
        return [offer_of(name, dataset, asker, self._columns(name, dataset)) for name, dataset in shown.items()]

    def _columns(self, name: str, dataset: Dataset) -> Sequence[Column] | None:
        seen = self._site.seen_tables.get(name)
        return seen.columns if seen is not None and seen.source == dataset.source and tells_of_table(dataset) else None

    def _starts_reading(self, name: str, dataset: Dataset) -> bool:
        """Only a file is read, and it is converted once. A question from outside never runs a database's query."""
        if dataset.path is None or dataset.dask is not None or not tells_of_table(dataset):
            return False
        is_known = self._columns(name, dataset) is not None
        if is_known and asyncio.get_running_loop().time() - self._site.seen_tables[name].when < _FRESH_SECONDS:
            return False
        if name not in self._reading or self._reading[name].done():
            self._reading[name] = self.tasks.spawn(self._read(name, dataset))
        return True

    async def _read(self, name: str, dataset: Dataset) -> None:
        site = self._site
        try:
            site.note_table(name, dataset, await site.with_rows(name, dataset, lambda rows: rows.columns))
        except Exception as error:  # a job or `skmeans check` says what is wrong with the table
            explain(error)
            site.seen_tables.pop(name, None)


class _LetterContent(Message):
    number: bytes  # random, so that no earlier answer fits
    is_answer: bool
    body: bytes = b""
    problem: Text | None = None


class PeerRequests:
    """Carries a signed question to one site, and its signed answer back."""

    def __init__(self, site: Site, links: Links, answer: Callable[[str, bytes], Awaitable[bytes]]) -> None:
        self._site = site
        self._links = links
        self._answer = answer
        self._awaited: dict[tuple[str, bytes], asyncio.Future[_LetterContent]] = {}
        self.tasks = Tasks()

    async def ask(self, to: str, question: Message, seconds: float) -> bytes:
        number = self._site.machine.random_bytes(16)
        answer = self._awaited[to, number] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait_for(self._linked(to), _LINK_SECONDS)
            self._send(to, _LetterContent(number=number, is_answer=False, body=encode(question)))
            note: _LetterContent = await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            raise SkmeansError(
                f"{to} does not answer; its node must be running and linked (`skmeans status`)"
            ) from None
        finally:
            del self._awaited[to, number]
        if note.problem is not None:
            raise SkmeansError(f"at {to}: {note.problem}")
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
        note = decode(letter.content, _LetterContent)
        if note.is_answer:
            if (answer := self._awaited.get((letter.sender, note.number))) and not answer.done():
                answer.set_result(note)
        elif len(self.tasks) < _MOST_REQUESTS:
            self.tasks.spawn(self._reply(letter.sender, note))

    async def _reply(self, to: str, question: _LetterContent) -> None:
        try:
            note = _LetterContent(number=question.number, is_answer=True, body=await self._answer(to, question.body))
        except Exception as error:
            note = _LetterContent(number=question.number, is_answer=True, problem=explain(error).public[:4_000])
        self._send(to, note)

    def _send(self, to: str, note: _LetterContent) -> None:
        site, content = self._site, encode(note)
        letter = Letter(
            sender=site.name, to=to, content=content, signature=site.identity.sign("letter", digest(to, content))
        )
        site.send(next(filter(site.is_up, [to, *site.roster.coordinators]), to), letter)

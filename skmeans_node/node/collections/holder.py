"""A holder's side of its collections: it invites, and it closes a collection together with the other holder.

Each holder stops taking uploads before it lists its receipts, and a contributor has a receipt only once both have
stored its share. So every such receipt is in both lists. The holder that is asked freezes first; the one that asks
stays `closing` until it hears that, however long it takes. No step leads back from `closed`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from skmeans_node.contributions.invitation import ID_BYTES, Invitation, Ticket, UploadAddress
from skmeans_node.contributions.terms import CollectionTerms, FrozenSet
from skmeans_node.node.collections.comparing import (
    Comparisons,
    ReceiptLists,
    holdings_of,
    loss_in_words,
    note_losses,
    split_receipts,
    take_in,
)
from skmeans_node.node.collections.records import current_record, require_unused, unerased
from skmeans_node.node.collections.withdrawal import erase, withdraw
from skmeans_node.node.peers.links import Links
from skmeans_node.node.peers.questions import PeerRequests
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.node.site import Site
from skmeans_node.node.store import uploads
from skmeans_node.node.store.uploads import CollectionRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.views import Closed, CollectionView, Withdrawn
from skmeans_node.spec.wire import Message, Text, decode, encode

_ANSWER_SECONDS = 5.0
_FREEZING_SECONDS = 35.0


class _HolderQuestion(Message):
    terms: CollectionTerms
    holdings: ReceiptLists | None = None  # it asks to compare
    wants_challenge: bool = False
    wants_url: bool = False
    receipts: bytes | None = None  # it asks to freeze
    are_final: bool = False
    challenge: bytes = b""  # from the last answer, so that a question which was held up or repeated freezes nothing


class _HolderAnswer(Message):
    holdings: ReceiptLists | None = None
    challenge: bytes = b""
    is_closed: bool = False
    url: Text = ""
    receipts: bytes = b""  # those that were frozen
    n_common: int = 0


class Collections:
    def __init__(self, site: Site, links: Links) -> None:
        self.site = site
        self.requests = PeerRequests(site, links, self._answer)
        self.sync_port: Callable[[], Awaitable[str | None]] = _no_port  # it gives the port's URL, if that is open
        self.port_notices: list[str] = []
        self.compare_soon = Comparisons(self.requests.tasks, self._try_comparing).schedule
        self._challenges: dict[str, bytes] = {}
        self._closing = asyncio.Lock()

    def declared(self) -> dict[str, CollectionSettings]:
        offered = self.site.machine.datasets()
        return {name: each for name, each in offered.items() if isinstance(each, CollectionSettings)}

    def record(self, name: str) -> CollectionRecord:
        if (settings := self.declared().get(name)) is None:
            raise SkmeansError(f"site.toml declares no collection named '{name}'")
        return unerased(current_record(self.site, name, settings))

    @property
    def notices(self) -> list[str]:
        notices = list(self.port_notices)
        for record in uploads.records(self.site.store):
            name = record.terms.name
            if any(record.lost) and record.frozen is None:
                notices.append(loss_in_words(record))
            if record.state == "closing":
                notices.append(
                    f"'{name}' takes no uploads, and is not closed yet; `skmeans close {name}` finishes that"
                )
        return notices

    def start(self) -> None:
        """A backup may have been restored, even one from before the first upload."""
        with suppress(SkmeansError):  # `status` has a notice for that
            for name in self.declared():
                self.compare_soon(name)

    async def _try_comparing(self, name: str) -> bool:
        """Whether it is done with."""
        try:
            if self.record(name).frozen is not None:
                return True
        except SkmeansError:  # it is no longer declared, or was erased
            return True
        try:
            await self._compare(name)
        except SkmeansError:
            return False
        return True

    async def _compare(self, name: str, *, wants_challenge: bool = False) -> _HolderAnswer:
        record, site = self.record(name), self.site
        question = _HolderQuestion(
            terms=record.terms, holdings=holdings_of(site, record), wants_challenge=wants_challenge
        )
        answer = await self._ask(question, _FREEZING_SECONDS)
        record = self.record(name)
        if answer.is_closed and record.state == "open":  # this holder was restored, and must change nothing more
            uploads.save(site.store, record.model_copy(update={"state": "closing"}))
        elif answer.holdings is not None and not answer.is_closed and record.frozen is None:
            lacking = take_in(site, record, answer.holdings, self._other(record.terms))
            if note_losses(site, record, lacking, answer.holdings):
                self.compare_soon(name)  # the next question carries the new count
        return answer

    async def withdraw(self, name: str, invitation: bytes | None, receipt: bytes | None, by: str) -> Withdrawn:
        terms, is_heard = self.record(name).terms, await self._try_comparing(name)  # the other may have closed it
        invitation = invitation or uploads.receipts(self.site.store, name).get(receipt or b"")
        if invitation is None or not withdraw(self.site, name, invitation, by):
            raise SkmeansError(
                f"this site holds no such contribution to '{name}'. It may have been withdrawn already, or only "
                "the other holder has it"
            )
        is_told = is_heard and await self._try_comparing(name)
        if not is_told:
            self.compare_soon(name)
        return Withdrawn(other_holder=self._other(terms), is_deleted_there=is_told)

    async def erase(self, name: str, by: str) -> int:
        """It need no longer be declared."""
        async with self._closing:
            n_contributors = erase(self.site, unerased(uploads.record(self.site.store, name) or self.record(name)), by)
        await self.sync_port()
        return n_contributors

    def view(self, name: str, settings: CollectionSettings) -> CollectionView:
        record = uploads.record(self.site.store, name)
        frozen = record.frozen if record else None
        return CollectionView(
            state=record.state if record else "open",
            holders=sorted(settings.holders),
            contributors=frozen.n_contributors if frozen else uploads.count_invitations(self.site.store, name),
            min_contributors=settings.min_contributors,
            lost=sum(record.lost) if record else 0,
        )

    async def invite(
        self, name: str, count: int, days: float, max_rows: int | None, by: str
    ) -> tuple[Invitation, list[str]]:
        """Return one invitation and the tokens of all, since they differ in nothing else."""
        site, terms = self.site, self.record(name).terms
        if max_rows is not None and max_rows > terms.max_rows:
            raise SkmeansError(f"the collection takes up to {terms.max_rows:,} rows from a contributor (max_rows)")
        urls = {site.name: await self._url(name)}
        urls[self._other(terms)] = (await self._ask(_HolderQuestion(terms=terms, wants_url=True))).url
        rows, expires = max_rows or terms.max_rows, round(time.time() + days * 86_400)
        tokens = []
        for _ in range(count):
            ticket_id = site.machine.random_bytes(ID_BYTES)
            ticket = Ticket(
                collection=name, terms=terms.digest, inviter=site.name, id=ticket_id, max_rows=rows, expires=expires
            )
            tokens.append(ticket.token(site.identity))
            await asyncio.sleep(0)
        site.audit.append("invited", dataset=name, count=count, max_rows=rows, days=days, by=by)
        addresses = [
            UploadAddress(url=urls[each], certificate=site.roster.card(each).certificate) for each in terms.holders
        ]
        return Invitation(terms=terms, addresses=addresses, token=tokens[0]), tokens

    async def close(self, name: str, by: str, n_given_up: int = 0) -> Closed:
        """`n_given_up` is the number of lost contributions that the steward agrees to go without."""
        async with self._closing:
            theirs = await self._compare(name, wants_challenge=True)
            record = self.record(name)
            if record.frozen is not None and theirs.is_closed:
                raise SkmeansError(
                    f"'{name}' is closed already, on {record.frozen.n_contributors:,} contributions, and a collection "
                    "closes only once; for further contributors, declare a new one"
                )
            if record.frozen is None and not theirs.is_closed:
                require_unused(self.site, name)
                if (n_lost := sum(record.lost)) > n_given_up:
                    raise SkmeansError(
                        f"{loss_in_words(record)}. So it is not closed; to go without them, run "
                        f"`skmeans close {name} --without-lost {n_lost}`"
                    )
            try:
                return await self._close(record, theirs.challenge, by)
            except SkmeansError as error:
                if self.record(name).state != "closing":
                    raise
                raise SkmeansError(
                    f"{error}. Uploads have stopped here; when that is mended, run `skmeans close {name}` again"
                ) from None
            finally:
                await self.sync_port()

    async def _close(self, record: CollectionRecord, challenge: bytes, by: str) -> Closed:
        store, terms, name = self.site.store, record.terms, record.terms.name
        if not (own := uploads.receipts(store, name)):
            raise SkmeansError(_too_few(terms, 0))
        if record.state == "open":
            uploads.save(store, record.model_copy(update={"state": "closing"}))
        question = _HolderQuestion(
            terms=terms, receipts=b"".join(own), are_final=bool(record.frozen), challenge=challenge
        )
        answer = await self._ask(question, _FREEZING_SECONDS)
        if answer.receipts:
            self._freeze(name, answer.receipts, are_final=True, by=by)
        if (frozen := self.record(name).frozen) is None:
            uploads.save(store, record.model_copy(update={"state": "open"}))
            raise SkmeansError(_too_few(terms, answer.n_common))
        n_lost_there = record.lost[terms.holders.index(self._other(terms))]
        n_dropped = max(0, len(set(own.values())) - frozen.n_contributors - n_lost_there)
        return Closed(
            contributors=frozen.n_contributors, rows=frozen.n_rows, incomplete=n_dropped, lost=sum(record.lost)
        )

    async def _answer(self, sender: str, data: bytes) -> bytes:
        question = decode(data, _HolderQuestion)
        name = question.terms.name
        if name not in self.declared() or sender not in self.declared()[name].holders:
            raise SkmeansError(f"site.toml declares no collection named '{name}' that {sender} holds")
        record = self.record(name)
        if record.terms != question.terms:
            raise SkmeansError(
                f"'{name}' is declared otherwise than at {sender} ({record.terms.difference(question.terms)})"
            )
        if question.wants_url:
            return encode(_HolderAnswer(url=await self._url(name)))
        if question.holdings is not None:
            return encode(self._compared(record, question.holdings, sender, question.wants_challenge))
        if question.receipts is None or question.challenge != self._challenges.pop(name, None):
            raise SkmeansError(f"its node has restarted meanwhile; run `skmeans close {name}` again")
        outcome = self._freeze(name, question.receipts, are_final=question.are_final, by=sender)
        if isinstance(outcome, int):
            return encode(_HolderAnswer(n_common=outcome))
        await self.sync_port()
        return encode(_HolderAnswer(receipts=b"".join(uploads.receipts(self.site.store, name))))

    def _compared(
        self, record: CollectionRecord, theirs: ReceiptLists, sender: str, wants_challenge: bool
    ) -> _HolderAnswer:
        name = record.terms.name
        lacking = take_in(self.site, record, theirs, sender)
        if theirs.lost != record.lost:
            self.compare_soon(name)
        if wants_challenge:
            self._challenges[name] = self.site.machine.random_bytes(16)
        return _HolderAnswer(
            holdings=holdings_of(self.site, record).model_copy(update={"lacking": b"".join(lacking)}),
            challenge=self._challenges[name] if wants_challenge else b"",
            is_closed=record.frozen is not None,
        )

    def _freeze(self, name: str, listed: bytes, *, are_final: bool, by: str) -> FrozenSet | int:
        """Freeze what both holders have, or return how few that is. It never yields, so no upload comes between."""
        store, record = self.site.store, self.record(name)
        theirs = split_receipts(listed)
        own = uploads.receipts(store, name)
        common = [receipt for receipt in own if receipt in theirs]
        if record.frozen is not None:
            if are_final and theirs != own.keys():
                raise ProtocolError(f"the two holders have closed '{name}' on different contributions")
            return record.frozen
        if are_final and len(common) < len(theirs):
            raise SkmeansError(
                f"'{name}' was closed with {len(theirs) - len(common):,} contribution(s) that {self.site.name} no "
                "longer has, and a collection closes only once; restore a newer backup there"
            )
        if not are_final:
            require_unused(self.site, name)
        if len({own[receipt] for receipt in common}) < len(common):
            raise ProtocolError("the other holder lists two uploads of one invitation")
        if len(common) < record.terms.min_contributors:
            if are_final:
                raise ProtocolError("the other holder has closed the collection on too few contributions")
            return len(common)
        sizes = uploads.rows_by_receipt(store, name)
        n_rows = sum(sizes[receipt] for receipt in common)
        if n_rows < limits.MIN_ROWS and not are_final:
            return len(common)
        with store.transaction():
            uploads.remove(store, name, (pair for pair in own.items() if pair[0] not in theirs))
            receipts = uploads.digest_of_receipts(common)
            frozen = FrozenSet(terms=record.terms, receipts=receipts, n_contributors=len(common), n_rows=n_rows)
            uploads.save(store, record.model_copy(update={"state": "closed", "frozen": frozen}))
            facts = {"contributors": len(common), "rows": n_rows, "dropped": len(own) - len(common)}
            facts["lost"] = sum(record.lost)
            self.site.audit.append("closed", dataset=name, **facts, receipts=receipts.hex(), by=by)
        self.site.checkpoints.publish()
        store.db.forget()
        return frozen

    async def _url(self, name: str) -> str:
        if (state := self.record(name).state) != "open":
            raise SkmeansError(f"the collection '{name}' is {state}, and takes no more contributions")
        require_unused(self.site, name)
        if (url := await self.sync_port()) is None:
            raise SkmeansError(
                "the upload port is not open; set `upload_listen` in site.toml, and see `skmeans status`"
            )
        return url

    def _other(self, terms: CollectionTerms) -> str:
        (other,) = set(terms.holders) - {self.site.name}
        if other not in self.site.roster.positions:
            raise SkmeansError(f"{other} is to hold '{terms.name}', and is not in the roster")
        return other

    async def _ask(self, question: _HolderQuestion, seconds: float = _ANSWER_SECONDS) -> _HolderAnswer:
        return decode(await self.requests.ask(self._other(question.terms), question, seconds), _HolderAnswer)


async def _no_port() -> None:
    return None


def _too_few(terms: CollectionTerms, n_common: int) -> str:
    if n_common < terms.min_contributors:
        cause = (
            f"both holders have {n_common:,} of the {terms.min_contributors:,} contributions that '{terms.name}' needs "
            "(rule: min_contributors)"
        )
    else:
        cause = f"'{terms.name}' has fewer than the {limits.MIN_ROWS} rows that a job needs"
    return f"{cause}, so it stays open; invite more, or wait"

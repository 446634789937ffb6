"""A holder's side of its collections: it invites, and it closes a collection together with the other holder.

Each holder stops taking uploads before it lists its receipts, and a contributor has a receipt only once both have
stored its share. So every such receipt is in both lists. The holder that is asked freezes first; the one that asks
stays `closing` until it hears that, however long it takes. No step leads back from `closed`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from skmeans_node.contributions.invitation import ID_BYTES, Invitation, Ticket, UploadAddress
from skmeans_node.contributions.terms import RECEIPT_BYTES, CollectionTerms, FrozenSet
from skmeans_node.node.peers.links import Links
from skmeans_node.node.peers.questions import Declined, PeerRequests
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.node.site import Site
from skmeans_node.node.store import accounts, uploads
from skmeans_node.node.store.uploads import CollectionRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, Refusal, SkmeansError
from skmeans_node.spec.views import Closed, CollectionView
from skmeans_node.spec.wire import Message, Text, decode, encode

_ANSWER_SECONDS = 5.0
_FREEZING_SECONDS = 35.0


class _HolderQuestion(Message):
    """With nothing but the terms, it asks whether the other holder has the same."""

    terms: CollectionTerms
    wants_url: bool = False
    receipts: bytes | None = None  # it asks to freeze
    are_final: bool = False
    challenge: bytes = b""  # from the last answer, so that a question which was held up or repeated freezes nothing


class _HolderAnswer(Message):
    challenge: bytes = b""
    is_closed: bool = False
    url: Text = ""
    receipts: bytes = b""  # those that were frozen
    n_common: int = 0


def current_record(site: Site, name: str, settings: CollectionSettings) -> CollectionRecord:
    terms, stored = settings.terms(name), uploads.record(site.store, name)
    if stored is not None and stored.terms != terms:
        raise Refusal(
            f"the collection '{name}' has contributions, and was then declared otherwise than now "
            f"({stored.terms.difference(terms)}); put that back in site.toml, or give the new one another name"
        )
    return stored or CollectionRecord(terms=terms)


def require_unused(site: Site, name: str) -> None:
    """A restored backup can make a closed collection seem open, but the count of the jobs that it served is kept."""
    if accounts.jobs_used(site.store, name):
        raise Refusal(
            f"'{name}' has served jobs, so it takes no more contributions and cannot be closed anew. After a restore, "
            f"`skmeans close {name}` recovers it from the other holder; a new collection needs a name of its own"
        )


def frozen_set(site: Site, name: str, settings: CollectionSettings) -> FrozenSet:
    record = current_record(site, name, settings)
    if record.frozen is None:
        raise Refusal(f"the collection '{name}' is not closed yet; a holder's steward can run `skmeans close {name}`")
    return record.frozen


class Collections:
    def __init__(self, site: Site, links: Links) -> None:
        self.site = site
        self.requests = PeerRequests(site, links, self._answer)
        self.sync_port: Callable[[], Awaitable[str | None]] = _no_port  # it gives the port's URL, if that is open
        self.notices: list[str] = []  # the port's
        self._challenges: dict[str, bytes] = {}
        self._closing = asyncio.Lock()

    def declared(self) -> dict[str, CollectionSettings]:
        offered = self.site.machine.datasets()
        return {name: each for name, each in offered.items() if isinstance(each, CollectionSettings)}

    def record(self, name: str) -> CollectionRecord:
        if (settings := self.declared().get(name)) is None:
            raise SkmeansError(f"site.toml declares no collection named '{name}'")
        return current_record(self.site, name, settings)

    def view(self, name: str, settings: CollectionSettings) -> CollectionView:
        record = uploads.record(self.site.store, name)
        frozen = record.frozen if record else None
        return CollectionView(
            state=record.state if record else "open",
            holders=sorted(settings.holders),
            contributors=frozen.n_contributors if frozen else uploads.count_invitations(self.site.store, name),
            min_contributors=settings.min_contributors,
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

    async def close(self, name: str, by: str) -> Closed:
        async with self._closing:
            theirs = await self._ask(_HolderQuestion(terms=self.record(name).terms))
            record = self.record(name)
            if record.frozen is not None and theirs.is_closed:
                raise SkmeansError(
                    f"'{name}' is closed already, on {record.frozen.n_contributors:,} contributions, and a collection "
                    "closes only once; for further contributors, declare a new one"
                )
            if record.frozen is None and not theirs.is_closed:
                require_unused(self.site, name)
            try:
                return await self._close(record, theirs.challenge, by)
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
        try:
            answer = await self._ask(question, _FREEZING_SECONDS)
        except Declined:
            raise
        except SkmeansError as error:
            raise SkmeansError(
                f"{error}. Uploads have stopped here; run `skmeans close {name}` again to finish"
            ) from None
        if answer.receipts:
            self._freeze(name, answer.receipts, are_final=True, by=by)
        if (frozen := self.record(name).frozen) is None:
            uploads.save(store, CollectionRecord(terms=terms))
            raise SkmeansError(_too_few(terms, answer.n_common))
        n_dropped = len(set(own.values())) - frozen.n_contributors
        return Closed(contributors=frozen.n_contributors, rows=frozen.n_rows, incomplete=n_dropped)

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
        if question.receipts is None:
            self._challenges[name] = self.site.machine.random_bytes(16)
            return encode(_HolderAnswer(challenge=self._challenges[name], is_closed=record.frozen is not None))
        if question.challenge != self._challenges.pop(name, None):
            raise SkmeansError(f"its node has restarted meanwhile; run `skmeans close {name}` again")
        outcome = self._freeze(name, question.receipts, are_final=question.are_final, by=sender)
        if isinstance(outcome, int):
            return encode(_HolderAnswer(n_common=outcome))
        await self.sync_port()
        return encode(_HolderAnswer(receipts=b"".join(uploads.receipts(self.site.store, name))))

    def _freeze(self, name: str, listed: bytes, *, are_final: bool, by: str) -> FrozenSet | int:
        """Freeze what both holders have, or return how few that is. It never yields, so no upload comes between."""
        store, record = self.site.store, self.record(name)
        theirs = {listed[at : at + RECEIPT_BYTES] for at in range(0, len(listed), RECEIPT_BYTES)}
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
            uploads.save(store, CollectionRecord(terms=record.terms, state="closed", frozen=frozen))
            facts = {"contributors": len(common), "rows": n_rows, "dropped": len(own) - len(common)}
            self.site.audit.append("closed", dataset=name, **facts, receipts=receipts.hex(), by=by)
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

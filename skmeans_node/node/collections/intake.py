"""Which uploads a holder takes. One is on the disk before it is acknowledged.

A contributor goes to the first holder and then to the second, and only the second holds it to one upload. So a try
that broke off can be made again with fresh shares, and yet no invitation can count twice. The second replaces an
upload only if its contributor names it, as one does whom the first has told that it lacks the other half.
"""

import asyncio
import datetime
import time
from dataclasses import dataclass, field

from skmeans_node.contributions.invitation import Ticket, is_genuine, receipt_of
from skmeans_node.contributions.terms import SEED_BYTES, CollectionTerms
from skmeans_node.node.collections.withdrawal import delete_uploads, withdraw
from skmeans_node.node.site import Site
from skmeans_node.node.store import uploads
from skmeans_node.node.store.uploads import CollectionRecord, Upload
from skmeans_node.spec.errors import ProtocolError, Refusal, SkmeansError

MOST_TRIES = 10  # seeds that the first holder keeps for one invitation
_ROOM_FOR_TRIES = 3  # times the collection's capacity; the list of receipts must fit a frame
_MOST_GATHERING_SECONDS = 0.2


class UploadRefused(SkmeansError):
    def __init__(self, status: int, message: str, earlier: bytes | None = None) -> None:
        super().__init__(message)
        self.status = status  # as HTTP has it
        self.earlier = earlier  # the receipt of the upload that stands in the way


@dataclass(frozen=True)
class Admitted:
    terms: CollectionTerms
    invitation: bytes
    receipt: bytes
    n_rows: int
    replaces: bytes | None


@dataclass
class Intake:
    site: Site
    open_terms: dict[str, CollectionTerms] = field(default_factory=dict)
    _n_rows: dict[str, int] = field(default_factory=dict)
    _waiting: list[tuple[Admitted, bytes, asyncio.Future[None]]] = field(default_factory=list)
    _write_seconds: float = 0.0

    def admit(self, token: str, tag: bytes, n_rows: int, n_bytes: int, replaces: bytes | None = None) -> Admitted:
        """Decide on the request's head alone, before its body is read."""
        ticket, terms = self._ticket_and_terms(token)
        if time.time() > ticket.expires:
            raise UploadRefused(403, f"this invitation expired on {_in_words(ticket.expires)}; ask for a new one")
        most = min(ticket.max_rows, terms.max_rows)
        if not 1 <= n_rows <= most:
            raise UploadRefused(413, f"this invitation is for 1 to {most:,} row(s)")
        if n_bytes != (expected := SEED_BYTES if self._is_first(terms) else n_rows * terms.row_bytes):
            raise UploadRefused(413, f"this holder's share of {n_rows:,} row(s) takes {expected:,} bytes")
        admitted = Admitted(terms, ticket.id, receipt_of(ticket.id, tag, n_rows), n_rows, replaces)
        self._earlier(admitted)
        return admitted

    def tries_of(self, admitted: Admitted) -> list[bytes]:
        """The receipts of all that this holder has of its invitation."""
        return [
            each.receipt for each in uploads.of_invitation(self.site.store, admitted.terms.name, admitted.invitation)
        ]

    def settle(self, token: str, tag: bytes, n_rows: int, *, was_taken: bool) -> None:
        """A contributor tells the first holder what the second did. A try that was refused counts against nothing."""
        ticket, terms = self._ticket_and_terms(token)
        store, receipt = self.site.store, receipt_of(ticket.id, tag, n_rows)
        record, tries = uploads.record(store, terms.name), uploads.of_invitation(store, terms.name, ticket.id)
        if self._is_first(terms) and record and record.state == "open" and receipt in (each.receipt for each in tries):
            with store.transaction(flush=False):
                if was_taken:
                    uploads.note_paired(store, terms.name, {receipt: ticket.id})
                else:
                    uploads.remove(store, terms.name, [(receipt, ticket.id)])

    def withdraw(self, token: str) -> int:
        """An invitation that has expired still serves for this."""
        ticket = self._genuine_ticket(token)
        try:
            return withdraw(self.site, ticket.collection, ticket.id, by=None)
        except Refusal as error:
            raise UploadRefused(410, str(error)) from None

    async def keep(self, admitted: Admitted, share: bytes) -> None:
        """It returns once the share is on the disk. Uploads that come together share one wait for that."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(self._write_seconds, self._write)  # so the node spends at most half its time waiting
        self._waiting.append((admitted, share, stored := loop.create_future()))
        await stored

    def _write(self) -> None:
        batch, self._waiting, began = self._waiting, [], time.monotonic()
        errors: dict[int, Exception] = {}
        try:
            with self.site.store.transaction():
                for at, (admitted, share, _) in enumerate(batch):
                    try:
                        self.store(admitted, share)
                    except UploadRefused as refusal:
                        errors[at] = refusal
        except Exception as error:
            errors, self._n_rows = dict.fromkeys(range(len(batch)), error), {}
        self._write_seconds = min(time.monotonic() - began, _MOST_GATHERING_SECONDS)
        for at, (_, _, stored) in enumerate(batch):
            if stored.cancelled():
                continue
            if at in errors:
                stored.set_exception(errors[at])
            else:
                stored.set_result(None)

    def store(self, admitted: Admitted, share: bytes) -> None:
        """It checks again, since others may have come while the body was read. A repeat changes nothing."""
        store, terms, name = self.site.store, admitted.terms, admitted.terms.name
        record = uploads.record(store, name)
        if self.open_terms.get(name) != terms or (record is not None and record.state != "open"):
            raise _closed(name)
        if (earlier := self._earlier(admitted)) is not None:
            if earlier.share != share:
                raise _used(earlier)
            return
        room = terms.capacity * (_ROOM_FOR_TRIES if self._is_first(terms) else 1) - admitted.n_rows
        if self._n_rows.get(name, room + 1) > room:  # the count does not follow deletions
            self._n_rows[name] = uploads.count_rows(store, name)
        if self._n_rows[name] > room:
            raise UploadRefused(409, f"the collection '{name}' is full")
        upload = Upload(admitted.invitation, admitted.receipt, admitted.n_rows, round(time.time()), share)
        with store.transaction():
            if record is None:
                uploads.save(store, CollectionRecord(terms=terms))
            if admitted.replaces is not None and admitted.replaces in self.tries_of(admitted):
                delete_uploads(self.site, name, {admitted.replaces: admitted.invitation}, "replaced", by=None)
            uploads.add(store, name, upload)
        self._n_rows[name] += admitted.n_rows

    def _ticket_and_terms(self, token: str) -> tuple[Ticket, CollectionTerms]:
        ticket = self._genuine_ticket(token)
        if (terms := self.open_terms.get(ticket.collection)) is None:
            raise _closed(ticket.collection)
        if ticket.terms != terms.digest or ticket.inviter not in terms.holders:
            raise UploadRefused(403, "this invitation is for another collection of that name; ask for a new one")
        return ticket, terms

    def _genuine_ticket(self, token: str) -> Ticket:
        roster = self.site.roster
        try:
            ticket = Ticket.in_token(token)
            if ticket.inviter in roster.positions and is_genuine(token, roster.card(ticket.inviter).parsed):
                return ticket
        except ProtocolError:
            pass
        raise UploadRefused(401, "this is not an invitation that a holder has signed; ask for a new one")

    def _earlier(self, admitted: Admitted) -> Upload | None:
        """Find the same upload, if it has come before. Raise if the invitation has no room for another."""
        stored_as = self.site.store, admitted.terms.name, admitted.invitation
        earlier, withdrawn = uploads.of_invitation(*stored_as), uploads.withdrawn_of(*stored_as)
        if admitted.receipt in withdrawn:
            raise UploadRefused(409, "this upload was withdrawn")
        if same := [each for each in earlier if each.receipt == admitted.receipt]:
            return same[0]
        if earlier and not self._is_first(admitted.terms) and earlier[0].receipt != admitted.replaces:
            raise _used(earlier[0])
        if len(earlier) + len(withdrawn) >= MOST_TRIES:
            raise UploadRefused(
                409, f"this invitation was tried {MOST_TRIES} times; if none gave a receipt, ask for a new one"
            )
        return None

    def _is_first(self, terms: CollectionTerms) -> bool:
        return terms.holders[0] == self.site.name


def _in_words(seconds: int) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d at %H:%M} UTC"


def _closed(name: str) -> UploadRefused:
    return UploadRefused(410, f"the collection '{name}' is not open")


def _used(earlier: Upload) -> UploadRefused:
    return UploadRefused(
        409,
        f"this invitation was used on {_in_words(earlier.received)}, for {earlier.n_rows:,} row(s) with the receipt "
        f"{earlier.receipt.hex()}",
        earlier.receipt,
    )

"""A contributor's side: it reads a table, cuts it into two shares, and hands one to each holder. It stores nothing."""

import json
import os
import ssl
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from skmeans_node.arrays import Ints
from skmeans_node.contributions.invitation import Invitation, receipt_of, split, words_of
from skmeans_node.contributions.terms import SEED_BYTES, TAG_BYTES, CollectionTerms
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.log import timestamp
from skmeans_node.net.proxy import ProxyFault
from skmeans_node.report.site_reading import source_for
from skmeans_node.service.credential import Endpoint
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import printable
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import Table

_MOST_INVITATION_BYTES = 2**22
_MOST_ANSWER_BYTES = 2**12
_SECONDS = 15.0
BACKUPS_REMAIN = (
    "A backup that a holder made meanwhile still has that holder's share, until the backup is destroyed. The rows "
    "could be read only by joining it with the other holder's share, from its backup or before it has deleted that."
)
_AGAIN = "Try again later with the same invitation; your rows cannot count twice"


@dataclass(frozen=True)
class Receipt:
    """Both holders have their shares on their disks."""

    collection: str
    holders: list[str]
    n_rows: int
    number: str
    time: str


class HolderRefused(SkmeansError):
    """It answered, and has stored nothing. `earlier` is the receipt of an upload that stands in the way."""

    def __init__(self, message: str, earlier: str | None = None) -> None:
        super().__init__(message)
        self.earlier = earlier


def read_invitation(given: Path | Mapping[str, Any]) -> Invitation:
    try:
        if isinstance(given, Mapping):
            return Invitation.model_validate(dict(given))
        with given.open("rb") as file:
            return Invitation.model_validate(json.loads(file.read(_MOST_INVITATION_BYTES)))
    except OSError as error:
        raise SkmeansError(f"cannot read the invitation {given}: {error.strerror}") from None
    except (ValidationError, ValueError, RecursionError):
        name = "this" if isinstance(given, Mapping) else given
        raise SkmeansError(
            f"{name} is not an invitation, or it was changed; ask whoever invited you for it again"
        ) from None


def source_under(invitation: Invitation, settings: Mapping[str, Any]) -> TableSource:
    """Say how to read a table so that it has the collection's columns, levels and units."""
    repeated_ids = bool(settings.get("repeated_ids"))
    return source_for(invitation.terms, settings).model_copy(update={"repeated_ids": repeated_ids})


def words_of_table(terms: CollectionTerms, table: Table) -> Ints:
    layout = Layout(terms.inputs)
    return words_of(terms, layout.shown(features_of(table.values, layout.features_in(table.columns))))


def words_for(invitation: Invitation, table: Table) -> Ints:
    words, most = words_of_table(invitation.terms, table), invitation.ticket.max_rows
    if not len(words):
        raise SkmeansError("the table has no row with a value in the collection's columns, so there is nothing to send")
    if len(words) > most:
        raise SkmeansError(
            f"the table has {len(words):,} rows, and this invitation is for up to {most:,}, so nothing was sent; ask "
            "whoever invited you for one that takes more"
        )
    return words


def send(invitation: Invitation, words: Ints) -> Receipt:
    """Nothing is sent until both holders have shown their certificates. The second one's answer settles it."""
    tag, terms = os.urandom(TAG_BYTES), invitation.terms
    path, (seed, share) = f"/uploads/{len(words)}/{tag.hex()}", split(words, os.urandom(SEED_BYTES))
    with closing(connect(invitation, 0)) as to_first, closing(connect(invitation, 1)) as to_second:
        first, second = partial(ask, to_first, invitation, 0), partial(ask, to_second, invitation, 1)
        tries = first("PUT", path, seed).get("tries", [])
        try:
            _settle(second, path, share, tries)
        except HolderRefused:
            with suppress(SkmeansError):  # it would only cost one of the invitation's tries
                first("DELETE", path)
            raise
        with suppress(SkmeansError):  # the first would also hear it from the second, a moment later
            first("POST", path)
    number = receipt_of(invitation.ticket.id, tag, len(words)).hex()
    return Receipt(terms.name, terms.holders, len(words), number, timestamp())


def _settle(second: Callable[[str, str, bytes], object], path: str, share: bytes, tries: Collection[str]) -> None:
    """`tries` are the uploads of this invitation whose other halves the first holder has."""
    try:
        second("PUT", path, share)
    except HolderRefused as refusal:
        if refusal.earlier is None:
            raise
        if refusal.earlier in tries:
            raise HolderRefused(f"{refusal}; that contribution stands, until you withdraw it") from None
        second("PUT", f"{path}/{refusal.earlier}", share)  # it was lost, or withdrawn, at the first holder


def withdraw(invitation: Invitation) -> list[str]:
    """It says what became of the shares at each holder. Without either one, the other is only random numbers."""
    deleted, problems = [], []
    for side, holder in enumerate(invitation.terms.holders):
        try:
            with closing(connect(invitation, side)) as connection:
                if ask(connection, invitation, side, "DELETE", "/uploads").get("withdrawn"):
                    deleted.append(holder)
        except SkmeansError as error:
            problems.append((holder, str(error)))
    if problems and not deleted:
        raise SkmeansError(f"nothing was withdrawn now: {problems[0][1]}. A closed collection allows no withdrawal")
    if not deleted:
        return ["The holders have no contribution from this invitation. It was never used, or is withdrawn already."]
    told = f"The contribution is withdrawn, and no job can use it. Its share is deleted at {' and '.join(deleted)}."
    return [told, *(not_yet_at(holder, deleted[0]) for holder, _ in problems), BACKUPS_REMAIN]


def not_yet_at(holder: str, other: str) -> str:
    return (
        f"{holder} has not confirmed it, and deletes its share when it hears from {other}. Until then, a restore at "
        f"{other} would bring the contribution back, so run this again later, until it finds nothing to withdraw."
    )


def connect(invitation: Invitation, side: int) -> HTTPSConnection:
    holder, address = invitation.terms.holders[side], invitation.addresses[side]
    endpoint = Endpoint(address.url, address.certificate)
    try:
        return endpoint.connect(_SECONDS)
    except ssl.SSLCertVerificationError:
        raise SkmeansError(
            f"what answers at {address.url} does not show the certificate of {holder}, so nothing was sent; ask "
            f"whoever invited you for a new invitation{endpoint.or_else()}"
        ) from None
    except ProxyFault as error:
        raise SkmeansError(f"cannot reach {holder} at {address.url}, so nothing was sent: {error}") from None
    except OSError:
        raise SkmeansError(
            f"cannot reach {holder} at {address.url}, so nothing was sent. The collection may be closed; if it is not, "
            "try again later with the same invitation"
        ) from None


def ask(
    connection: HTTPSConnection, invitation: Invitation, side: int, method: str, path: str, share: bytes | None = None
) -> dict[str, Any]:
    holder, asked = invitation.terms.holders[side], "upload" if share else "withdrawal"
    try:
        connection.request(method, path, share, {"Authorization": f"Bearer {invitation.token}"})
        with connection.getresponse() as response:
            answer = dict(json.loads(response.read(_MOST_ANSWER_BYTES)))
        if response.status == 200 and (share is None or "receipt" in answer):
            return answer
        refusal = f"{holder} did not take the {asked}: {printable(str(answer['error']))}"
        earlier = bytes.fromhex(answer["earlier"]).hex() if "earlier" in answer else None
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        ending = f", so there is no receipt. {_AGAIN}" if share else "; try again"
        raise SkmeansError(f"the {asked} {'to' if share else 'at'} {holder} broke off{ending}") from None
    if response.status >= 500:
        refusal += f". {_AGAIN if share else 'Try again later'}"
    raise HolderRefused(refusal, earlier)

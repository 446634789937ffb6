"""A contributor's side: it reads a table, cuts it into two shares, and hands one to each holder. It stores nothing."""

import json
import os
import ssl
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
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
from skmeans_node.report.site_reading import source_for
from skmeans_node.service.credential import Endpoint
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import printable
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import Table

_MOST_INVITATION_BYTES = 2**22
_MOST_ANSWER_BYTES = 2**12
_SECONDS = 15.0
_AGAIN = "Try again with the same invitation; your rows cannot count twice"


@dataclass(frozen=True)
class Receipt:
    """Both holders have their shares on their disks."""

    collection: str
    holders: list[str]
    n_rows: int
    number: str
    time: str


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
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(connect(invitation, side))) for side in range(2)]
        for side, share in enumerate(split(words, os.urandom(SEED_BYTES))):
            put(connections[side], invitation, side, f"{len(words)}/{tag.hex()}", share)
    number = receipt_of(invitation.ticket.id, tag, len(words)).hex()
    return Receipt(terms.name, terms.holders, len(words), number, timestamp())


def connect(invitation: Invitation, side: int) -> HTTPSConnection:
    holder, address = invitation.terms.holders[side], invitation.addresses[side]
    try:
        return Endpoint(address.url, address.certificate).connect(_SECONDS)
    except ssl.SSLCertVerificationError:
        raise SkmeansError(
            f"what answers at {address.url} does not show the certificate of {holder}, so nothing was sent; ask "
            "whoever invited you for a new invitation"
        ) from None
    except OSError:
        raise SkmeansError(
            f"cannot reach {holder} at {address.url}, so nothing was sent. The collection may be closed; if it is not, "
            "try again later with the same invitation"
        ) from None


def put(connection: HTTPSConnection, invitation: Invitation, side: int, place: str, share: bytes) -> None:
    holder = invitation.terms.holders[side]
    try:
        connection.request("PUT", f"/uploads/{place}", share, {"Authorization": f"Bearer {invitation.token}"})
        with connection.getresponse() as response:
            answer = json.loads(response.read(_MOST_ANSWER_BYTES))
        if response.status == 200 and "receipt" in answer:
            return
        cause = printable(str(answer["error"]))
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        raise SkmeansError(f"the upload to {holder} broke off, so there is no receipt. {_AGAIN}") from None
    refusal = f"{holder} did not take the upload: {cause}"
    raise SkmeansError(f"{refusal}. {_AGAIN}" if response.status >= 500 else refusal)

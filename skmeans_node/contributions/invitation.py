"""An invitation, and the upload that answers it.

An invitation holds the terms, where the two holders are, and a ticket that one of them has signed. A holder stores
nothing when it invites. A ticket is known by its id, and both holders can check its signature.

The first holder's share of an upload is a seed, which has nothing to do with the rows. The second's is the rows less
what that seed expands to. A random tag ties the two together, so the shares of different tries are never added.
"""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field, model_validator

from skmeans_node.arrays import Floats, Ints
from skmeans_node.contributions.terms import RECEIPT_BYTES, CollectionTerms
from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.mpc.shares import Shares, as_words
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.urls import split_url
from skmeans_node.spec.wire import Digest, Message, Name, Text, decode, digest, encode
from skmeans_node.tables.names import reading_option_text

ID_BYTES = 16
_SIGNATURE_BYTES = 64
_LAST_SECOND = 2**35


class Ticket(Message):
    collection: Name
    terms: Digest
    inviter: Name
    id: Annotated[bytes, Field(min_length=ID_BYTES, max_length=ID_BYTES)]
    max_rows: Annotated[int, Field(ge=1)]
    expires: Annotated[int, Field(ge=0, le=_LAST_SECOND)]  # in seconds since 1970

    def token(self, inviter: Identity) -> str:
        content = encode(self)
        return base64.urlsafe_b64encode(inviter.sign("invitation", content) + content).decode()

    @classmethod
    def in_token(cls, token: str) -> Self:
        """The signature is not checked here: see `is_genuine`."""
        return decode(_bytes_of(token)[_SIGNATURE_BYTES:], cls)


def is_genuine(token: str, inviter: x509.Certificate) -> bool:
    data = _bytes_of(token)
    return is_signed(inviter, "invitation", data[_SIGNATURE_BYTES:], data[:_SIGNATURE_BYTES])


def receipt_of(invitation: bytes, tag: bytes, n_rows: int) -> bytes:
    """It is equal at both holders just when they have the two halves of one upload."""
    return digest("receipt", invitation, tag, n_rows)[:RECEIPT_BYTES]


def _bytes_of(token: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(token)
    except ValueError:
        raise ProtocolError("a token could not be decoded") from None


def _checked_url(url: str) -> str:
    split_url(url)
    return url


def _checked_certificate(pem: str) -> str:
    return x509.load_pem_x509_certificate(pem.encode()).public_bytes(Encoding.PEM).decode()


def certificate_fingerprint(pem: str) -> str:
    """It is short enough to compare by telephone."""
    text = digest("certificate", _checked_certificate(pem)).hex()[:32]
    return " ".join(text[at : at + 4] for at in range(0, len(text), 4))


class UploadAddress(Message):
    url: Annotated[Text, AfterValidator(_checked_url)]
    certificate: Annotated[str, AfterValidator(_checked_certificate)]


class Invitation(Message):
    format: Literal[1] = 1
    terms: CollectionTerms
    addresses: Annotated[list[UploadAddress], Field(min_length=2, max_length=2)]  # like the terms' holders
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9_=-]{1,1000}$")]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        """Under other bounds than the holders', a row would be read as other numbers."""
        try:
            is_whole = self.ticket.terms == self.terms.digest
        except ProtocolError:
            is_whole = False
        if not is_whole or self.addresses[0].certificate == self.addresses[1].certificate:
            raise ValueError("its parts do not belong together")
        return self

    @property
    def ticket(self) -> Ticket:
        return Ticket.in_token(self.token)


def words_of(terms: CollectionTerms, features: Floats) -> Ints:
    """(rows, words) from the features in the terms' order, with NaN in the gaps. Blank rows are left out."""
    columns, at = [], 0
    for column, pair, ruler in zip(terms.inputs, terms.bounds, terms.rulers, strict=True):
        cells, at = features[:, at : at + len(column.feature_names)], at + len(column.feature_names)
        if pair is None:
            columns += [cells == 1]
            continue
        if len(outside := np.flatnonzero((cells < pair[0]) | (cells > pair[1]))):
            raise SkmeansError(
                f"row {outside[0] + 1}, column '{column.name}': the value is outside the collection's bounds, "
                f"{pair[0]:.15g} to {pair[1]:.15g}, so nothing was sent. Correct it or empty the cell; if it is a code "
                f"for a missing value, give {reading_option_text('missing', column.name, 'CODE')}"
            )
        units = np.rint((cells - float(ruler.origin)) / float(ruler.unit)).clip(0, ruler.top)
        columns += [np.nan_to_num(units), ~np.isnan(cells)]
    return np.hstack(columns).astype(np.int64)[~np.isnan(features).all(axis=1)]


def split(words: Ints, seed: bytes) -> tuple[bytes, bytes]:
    mask = np.frombuffer(_expanded(seed, words.nbytes), "<u8")
    return seed, (as_words(words).ravel() - mask).astype("<u8").tobytes()


def _expanded(seed: bytes, n_bytes: int) -> bytes:
    """SHAKE, since setting up AES for each of many short seeds takes ten times as long."""
    return hashlib.shake_128(b"skmeans contribution" + seed).digest(n_bytes)


@dataclass(frozen=True)
class HeldShares:
    words: Shares  # (rows, words)
    sizes: Ints  # each contribution's number of rows

    @classmethod
    def of(cls, terms: CollectionTerms, holder: str, stored: Sequence[tuple[int, bytes]]) -> "HeldShares":
        """`stored` holds each contribution's number of rows and its share."""
        if holder == terms.holders[0]:
            row_bytes = terms.row_bytes
            data = b"".join(_expanded(seed, n_rows * row_bytes) for n_rows, seed in stored)
        else:
            data = b"".join(share for _, share in stored)
        sizes = np.array([n_rows for n_rows, _ in stored], np.int64)
        return cls(np.frombuffer(data, "<u8").reshape(-1, terms.n_words), sizes)

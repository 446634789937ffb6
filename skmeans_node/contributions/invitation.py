"""An invitation: the terms, where the two holders are, and a ticket that one of them has signed.

A holder stores nothing when it invites. A ticket is known by its id, and both holders can check its signature.
"""

import base64
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field, model_validator

from skmeans_node.contributions.terms import RECEIPT_BYTES, CollectionTerms
from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.urls import split_url
from skmeans_node.spec.wire import Digest, Message, Name, Text, decode, digest, encode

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
        """Unchecked: see `is_genuine`."""
        return decode(_bytes_of(token)[_SIGNATURE_BYTES:], cls)


def is_genuine(token: str, inviter: x509.Certificate) -> bool:
    data = _bytes_of(token)
    return is_signed(inviter, "invitation", data[_SIGNATURE_BYTES:], data[:_SIGNATURE_BYTES])


def receipt_of(invitation: bytes, tag: bytes, n_rows: int) -> bytes:
    """Equal at both holders just when they have the two halves of one upload."""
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
    """Short enough to compare by telephone."""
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

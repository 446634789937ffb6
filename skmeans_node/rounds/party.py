"""One site's side of one attempt at a job: who the others are, and a private channel to each.

Keys are fresh for every attempt and never stored. After `meet`, every message is encrypted end to end
under a counter, so one that is replayed, reordered, dropped or altered on its way cannot be read.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.crypto.randomness import Expander, derive_key
from skmeans_node.crypto.roster import Cohort
from skmeans_node.crypto.signed import SignedJob
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Message, decode, digest, encode

M = TypeVar("M", bound=Message)


class Post(Protocol):
    """Carries bytes between the sites of one attempt, in order for each pair."""

    def send(self, to: int, data: bytes) -> None: ...

    async def receive(self, sender: int) -> bytes: ...


class Introduction(Message):
    public_key: Annotated[bytes, Field(min_length=32, max_length=32)]
    statement: bytes
    signature: bytes


class Introductions(Message):
    of_all: list[Introduction]


@dataclass
class _Pair:
    secret: bytes
    channel: AESGCM
    masks: Expander
    n_sent: int = 0
    n_received: int = 0


class Party:
    def __init__(
        self,
        name: str,
        identity: Identity,
        cohort: Cohort,
        job: SignedJob,
        post: Post,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self.position = cohort.positions[name]
        self.identity = identity
        self.cohort = cohort
        self.job = job.job
        self.spec = job.job.spec
        self.job_digest = digest(job.body)  # the body holds the roster too
        self.random_bytes = random_bytes
        self.n_sites = len(cohort.sites)
        self.is_p1 = self.position == cohort.coordinator
        self.others = [site for site in range(self.n_sites) if site != self.position]
        self._post = post
        self._pairs: dict[int, _Pair] = {}

    async def meet(self, statement: M) -> list[M]:
        """Agree a key with every other site, and return each site's signed statement, in ring order."""
        private_key = X25519PrivateKey.from_private_bytes(self.random_bytes(32))
        public_key, stated = private_key.public_key().public_bytes_raw(), encode(statement)
        signature = self.identity.sign("introduction", digest(self.job_digest, public_key, stated))
        own = Introduction(public_key=public_key, statement=stated, signature=signature)

        of_all = await self._exchange(own)
        if len(of_all) != self.n_sites or of_all[self.position] != own:
            raise ProtocolError(f"{self.cohort.coordinator_name} passed on a changed list of keys")
        salt = digest(self.job_digest, *(introduction.signature for introduction in of_all))
        for site in self.others:
            self._pairs[site] = self._pair_with(site, of_all[site], private_key, salt)
        statements = {data: decode(data, type(statement)) for data in {each.statement for each in of_all}}
        return [statements[introduction.statement] for introduction in of_all]

    async def _exchange(self, own: Introduction) -> list[Introduction]:
        if not self.is_p1:
            self._post.send(self.cohort.coordinator, encode(own))
            return decode(await self._post.receive(self.cohort.coordinator), Introductions).of_all
        of_all = [own] + [decode(await self._post.receive(site), Introduction) for site in self.others]
        data = encode(Introductions(of_all=of_all))
        for site in self.others:
            self._post.send(site, data)
        return of_all

    def _pair_with(self, site: int, theirs: Introduction, private_key: X25519PrivateKey, salt: bytes) -> _Pair:
        card = self.cohort.sites[site]
        signed = digest(self.job_digest, theirs.public_key, theirs.statement)
        if not is_signed(card.parsed, "introduction", signed, theirs.signature):
            raise ProtocolError(f"the key of {card.name} is not signed by it for this job and roster")
        try:
            secret = private_key.exchange(X25519PublicKey.from_public_bytes(theirs.public_key))
        except ValueError:
            raise ProtocolError(f"{card.name} offered a key that cannot be used") from None
        channel, masks, rest = (derive_key(secret, salt=salt, purpose=p) for p in ("channel", "masks", "pair"))
        return _Pair(rest, AESGCM(channel), Expander(masks))

    def masks_with(self, site: int) -> Expander:
        return self._pairs[site].masks

    def key_with(self, site: int, purpose: str) -> bytes:
        """A key that only this site and that one hold."""
        return derive_key(self._pairs[site].secret, salt=self.job_digest, purpose=purpose)

    def send_bytes(self, to: int, data: bytes) -> None:
        pair = self._pairs[to]
        self._post.send(to, pair.channel.encrypt(_nonce(self.position, pair.n_sent), data, None))
        pair.n_sent += 1

    async def receive_bytes(self, sender: int) -> bytes:
        pair = self._pairs[sender]
        sealed = await self._post.receive(sender)
        try:
            data = pair.channel.decrypt(_nonce(sender, pair.n_received), sealed, None)
        except InvalidTag:
            name = self.cohort.names[sender]
            raise ProtocolError(f"a message from {name} was altered, replayed or reordered") from None
        pair.n_received += 1
        return data

    def send(self, to: int, message: Message) -> None:
        self.send_bytes(to, encode(message))

    def broadcast(self, message: Message) -> None:
        data = encode(message)
        for site in self.others:
            self.send_bytes(site, data)

    async def receive(self, sender: int, kind: type[M]) -> M:
        return decode(await self.receive_bytes(sender), kind)


def _nonce(sender: int, count: int) -> bytes:
    return struct.pack("<IQ", sender, count)

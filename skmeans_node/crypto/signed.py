"""What sites sign: a job as it travels, and its result."""

from collections.abc import Sequence
from functools import cached_property

from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.crypto.roster import Card, Outline, Roster
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobId, JobSpec
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.release import FIRST_RELEASE, PROTOCOL, RELEASE
from skmeans_node.spec.wire import Message, Name, Text, decode, encode


class Job(Message):
    id: JobId
    submitter: Name
    roster: Outline
    spec: JobSpec
    protocol: int = 1
    release: Text = FIRST_RELEASE  # the submitter's


class SignedJob(Message):
    body: bytes
    signature: bytes

    @classmethod
    def create(cls, spec: JobSpec, submitter: str, identity: Identity, roster: Roster, job_id: str) -> "SignedJob":
        body = encode(
            Job(id=job_id, submitter=submitter, roster=roster.outline, spec=spec, protocol=PROTOCOL, release=RELEASE)
        )
        return cls(body=body, signature=identity.sign("job", body))

    @cached_property
    def job(self) -> Job:
        return decode(self.body, Job)

    def verify(self, roster: Roster) -> None:
        submitter = self.job.submitter
        known = submitter in roster.positions
        if not (known and is_signed(roster.card(submitter).parsed, "job", self.body, self.signature)):
            raise ProtocolError(f"the job does not bear the signature of {submitter}")


def verify_attestation(attestation: Attestation, sites: Sequence[Card]) -> None:
    if len(attestation.signatures) != len(sites):
        raise ProtocolError(f"{len(attestation.signatures)} sites signed, and the roster has {len(sites)}")
    for card, signature in zip(sites, attestation.signatures, strict=True):
        if not is_signed(card.parsed, "result", attestation.content, bytes.fromhex(signature)):
            raise ProtocolError(f"{card.name} did not sign this model and transcript")

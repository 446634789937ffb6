"""What sites sign: a job as it travels, and its result."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

from pydantic import ConfigDict, model_validator

from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.crypto.roster import Card, Outline, Roster
from skmeans_node.spec.errors import ProtocolError, Refusal
from skmeans_node.spec.fields import JobId
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Attestation, digest_of_json, parsed_model
from skmeans_node.spec.release import FIRST_RELEASE, PROTOCOL, RELEASE
from skmeans_node.spec.wire import Message, Name, Text, decode, pack


class JobBody(Message):
    id: JobId
    submitter: Name
    roster: Outline
    spec: JobSpec
    protocol: int = 1
    release: Text = FIRST_RELEASE  # the submitter's
    filled_in: list[Text] | None = None  # the options that the analyst left to their defaults

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        """A roster with cohorts allows no job on all its sites, which could be subtracted from."""
        cohorts: list[str | None] = [*self.roster.cohorts] or [None]
        if self.spec.sites is None and self.spec.cohort not in cohorts:
            raise ValueError("the job names no cohort of its roster")
        if self.submitter not in self.sites or not set(self.sites) <= set(self.roster.names):
            raise ValueError("the job's sites are not in its roster, or lack its submitter")
        return self

    @property
    def sites(self) -> list[str]:
        """They are in ring order, and the first coordinates."""
        return self.spec.sites or (self.roster.cohorts[self.spec.cohort] if self.spec.cohort else self.roster.names)


class JobHeading(Message):
    """What every release can read of a job."""

    model_config = ConfigDict(extra="ignore")

    id: JobId
    submitter: Name
    protocol: int = 1
    release: Text = FIRST_RELEASE


class SignedJob(Message):
    body: bytes
    signature: bytes

    @classmethod
    def create(cls, spec: JobSpec, submitter: str, identity: Identity, roster: Roster, job_id: str) -> "SignedJob":
        job = JobBody(
            id=job_id,
            submitter=submitter,
            roster=roster.outline,
            spec=spec,
            protocol=PROTOCOL,
            release=RELEASE,
            filled_in=spec.filled_in,
        )
        body = pack(job.model_dump(exclude_none=True))  # so an older release can run a job that uses no newer option
        return cls(body=body, signature=identity.sign("job", body))

    @cached_property
    def job(self) -> JobBody:
        return decode(self.body, JobBody)

    @cached_property
    def heading(self) -> JobHeading:
        return decode(self.body, JobHeading)

    def readable_job(self) -> JobBody:
        """Read a job that a peer has sent. One from another release may hold an option that this one lacks."""
        heading = self.heading
        with suppress(ProtocolError):
            if heading.protocol == PROTOCOL:
                return self.job
        raise Refusal(
            f"it runs skmeans {RELEASE} and cannot read this job from {heading.submitter}, which runs "
            f"{heading.release}; leave out the options that one of them lacks, or upgrade the older site"
        )

    def verify(self, roster: Roster) -> None:
        submitter = self.job.submitter
        known = submitter in roster.positions
        if not (known and is_signed(roster.card(submitter).parsed, "job", self.body, self.signature)):
            raise ProtocolError(f"the job does not bear the signature of {submitter}")


def verify_attestation(attestation: Attestation, sites: Sequence[Card]) -> None:
    if len(attestation.signatures) != len(sites):
        raise ProtocolError(f"{len(attestation.signatures)} sites signed, and the job has {len(sites)}")
    for card, signature in zip(sites, attestation.signatures, strict=True):
        if not is_signed(card.parsed, "result", attestation.content, bytes.fromhex(signature)):
            raise ProtocolError(f"{card.name} did not sign this model and transcript")


def signing_roster(model_json: str, rosters: Iterable[Roster]) -> Roster:
    """The first against which every site of the model's job has signed it. If there is none, the error says why."""
    model, causes = parsed_model(model_json), []
    if model.attestation is None:
        raise ProtocolError("does not verify: it bears no signatures")
    if digest_of_json(model_json) not in model.attestation.models:
        raise ProtocolError("does not verify: it was changed after it was signed")
    for roster in rosters:
        try:
            if not (model.sites and set(model.sites) <= set(roster.names)):
                raise ProtocolError(f"it was made by {', '.join(model.sites)}, who are not all in this roster")
            verify_attestation(model.attestation, [roster.card(name) for name in model.sites])
        except ProtocolError as error:
            causes.append(f"does not verify against the roster {roster.fingerprint}: {error}")
        else:
            return roster
    raise ProtocolError(
        f"{causes[0]}; if a key or the roster has changed since, name the roster of that time with --roster FILE"
    )

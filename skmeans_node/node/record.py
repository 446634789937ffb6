"""What a site keeps about a job, beside its rounds, models and labels."""

from typing import Literal

from pydantic import Field

from skmeans_node.crypto.signed import JobBody, SignedJob
from skmeans_node.node.messages import Failure
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import Message

State = Literal["open", "done", "failed", "refused", "cancelled"]


class JobRecord(Message):
    signed: SignedJob
    created: str
    ended: str | None = None
    ended_by: str | None = None  # the person here who denied or cancelled it
    cleared: bool = False  # by every site's checks, so that the steward may be asked
    accepted: bool = False  # by the policy and, where it asks for one, a steward
    data_digest: bytes | None = None
    doubted: list[str] = Field(default_factory=list)  # columns whose units the job is held for
    labels_checksum: int | None = None
    staged: Attestation | None = None  # what this site stored and signed
    outcome: Failure | Attestation | None = None
    settled: bool = False  # P1 has confirmed the end
    detail: str | None = None  # the cause in full, where it arose here; it never leaves the site
    warnings: list[str] = Field(default_factory=list)

    @property
    def job(self) -> JobBody:
        return self.signed.job

    @property
    def state(self) -> State:
        if self.outcome is None:
            return "open"
        return self.outcome.state if isinstance(self.outcome, Failure) else "done"

    def but(self, **changes: object) -> "JobRecord":
        return self.model_copy(update=changes)

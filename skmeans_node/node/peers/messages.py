"""What nodes tell each other. The protocol's own traffic rides in an `Envelope`.

This is also the one place where an exception becomes what other sites hear. Only texts of our own get through.
"""

import errno
import os
from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field, TypeAdapter

from skmeans_node.crypto.signed import SignedJob
from skmeans_node.log import log_fault
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError
from skmeans_node.spec.fields import JobId
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import Message, Name, Text

Doing = Literal["checking", "checked", "approval", "loading", "ready", "computing"]
AttemptId = Annotated[bytes, Field(min_length=8, max_length=8)]
Position = Annotated[int, Field(ge=0, lt=limits.MAX_SITES)]  # in the job's cohort
SealedCheckpoint = Annotated[bytes, Field(max_length=4 * 2**20)]
_MAX_MESSAGE = 3_000


class Failure(Message):
    state: Literal["failed", "refused", "cancelled"]
    site: Name  # where it arose
    message: Text
    rule: Name | None = Field(default=None, exclude_if=lambda rule: rule is None)
    option: Name | None = Field(default=None, exclude_if=lambda option: option is None)


class Report(Message):
    """To P1, on submitting, on failing and on every new link: a job whose end P1 has not confirmed."""

    kind: Literal["report"] = "report"
    job: SignedJob
    failure: Failure | None = None


class Invite(Message):
    kind: Literal["invite"] = "invite"
    job: SignedJob


class Activity(Message):
    """A site sends it to P1 at each change and each beat."""

    kind: Literal["activity"] = "activity"
    job: JobId
    doing: Doing
    only_repeats: bool = False  # its allowance covers no new question
    only_deals: bool = False
    holds_collection: bool = False
    n_steps: Annotated[int, Field(ge=0, lt=2**50)] = 0  # it grows while the site works on the job


class Begin(Message):
    """It holds what a site must know of the others to refuse now, before any of them is charged."""

    kind: Literal["begin"] = "begin"
    job: JobId
    attempt: AttemptId
    only_repeating: list[Name] = Field(default_factory=list)
    only_dealing: list[Name] = Field(default_factory=list)
    holders: list[Name] = Field(default_factory=list)  # of a collection


class Envelope(Message):
    kind: Literal["envelope"] = "envelope"
    job: JobId
    attempt: AttemptId
    sender: Position
    to: Position
    data: bytes


class Broken(Message):
    """To P1: a direct link went down, and messages of this attempt may be lost."""

    kind: Literal["broken"] = "broken"
    job: JobId
    attempt: AttemptId


class Ended(Message):
    kind: Literal["ended"] = "ended"
    job: JobId
    outcome: Failure | Attestation


class Awaited(Message):
    site: Name
    doing: Doing | Literal["gone", "silent"]
    seconds_left: float | None = None
    problem: Text | None = None  # with its link


class JobNews(Message):
    """P1 sends it to the job's sites at each change and each beat, so that `status` shows the same at all of them."""

    kind: Literal["news"] = "news"
    job: JobId
    running: bool
    awaited: list[Awaited]
    n_steps: int = 0  # of all sites together
    cleared: bool = False  # every site has checked it and their offers fit, so stewards may be asked
    dealers: list[Name] = Field(default_factory=list)  # once it is cleared: the sites with no data
    holders: list[Name] = Field(default_factory=list)  # and those that hold a collection

    def aged(self, seconds: float) -> "JobNews":
        awaited = [
            each.model_copy(update={"seconds_left": max(0.0, left - seconds)}) if (left := each.seconds_left) else each
            for each in self.awaited
        ]
        return self.model_copy(update={"awaited": awaited})


class Hops(Message):
    """To every coordinator: the successors to which this site has a link of its own."""

    kind: Literal["hops"] = "hops"
    direct: list[Name]


class SiteNews(Message):
    name: Name
    up: bool
    direct: list[Name]
    problem: Text | None


class Overview(Message):
    """A coordinator sends it, since it has a link to every site."""

    kind: Literal["overview"] = "overview"
    sites: list[SiteNews]


class StoreCheckpoint(Message):
    kind: Literal["keep"] = "keep"
    checkpoint: SealedCheckpoint


class StoredCheckpoint(Message):
    """First on every link: the receiver's own last checkpoint, or nothing."""

    kind: Literal["kept"] = "kept"
    checkpoint: SealedCheckpoint


class Inquiry(Message):
    """What does `site` offer to `asker`? A coordinator may ask for another site, and passes it on between two."""

    kind: Literal["inquiry"] = "inquiry"
    number: int
    sender: Name
    site: Name
    asker: Name
    dataset: Name | None = None  # None: all


class SiteOffers(Message):
    kind: Literal["offers"] = "offers"
    number: int
    site: Name
    to: Name
    datasets: list[DatasetOffer]


class Letter(Message):
    """It goes between the two holders of a collection. It is signed, since a coordinator may pass it on."""

    kind: Literal["letter"] = "letter"
    sender: Name
    to: Name
    content: bytes
    signature: bytes


class Heading(Message):
    """What can be read of a message that cannot be decoded, such as one from a later release."""

    model_config = ConfigDict(extra="ignore")

    kind: str
    job: object = None


_OfJob = Report | Invite | Activity | Begin | Envelope | Broken | Ended | JobNews
NodeMessage = _OfJob | Hops | Overview | StoreCheckpoint | StoredCheckpoint | Inquiry | SiteOffers | Letter
NODE_MESSAGE: TypeAdapter[NodeMessage] = TypeAdapter(Annotated[NodeMessage, Field(discriminator="kind")])
KINDS = {kind.model_fields["kind"].default for kind in get_args(NodeMessage)}


def explain(error: Exception) -> SkmeansError:
    if isinstance(error, SkmeansError):
        return error
    if isinstance(error, MemoryError):
        return SkmeansError("it ran out of memory")
    if isinstance(error, OSError) and error.errno is not None:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return SkmeansError("its disk is full")
        cause = f"it cannot use its disk: {os.strerror(error.errno)}"
        return SkmeansError(f"{cause} ({error.filename})" if error.filename else cause, public=cause)
    log_fault(error)
    return SkmeansError(f"an internal error ({type(error).__name__}); its log says where")


def failure_from(error: Exception, site: str) -> tuple[Failure, str | None]:
    """Return what all sites hear, and the fuller cause, if there is one, that stays here."""
    known = explain(error)
    if isinstance(known, JobError):
        opening = ""
    else:
        opening = f"{site} refused the job: " if isinstance(known, Refusal) else f"{site}: "
    failure = Failure(
        state="refused" if isinstance(known, Refusal) else "failed",
        site=site,
        message=(opening + known.public)[:_MAX_MESSAGE],
        rule=None if known.hides_its_cause else known.rule,
        option=None if known.hides_its_cause else known.option,
    )
    return failure, None if str(known) == known.public else str(known)

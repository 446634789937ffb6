"""What nodes tell each other about jobs. The protocol's own traffic rides in an `Envelope`."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from skmeans_node.crypto.signed import SignedJob
from skmeans_node.spec import limits
from skmeans_node.spec.job import JobId
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import Message, Name, Text

Doing = Literal["checking", "approval", "loading", "ready", "computing"]
AttemptId = Annotated[bytes, Field(min_length=8, max_length=8)]
Position = Annotated[int, Field(ge=0, lt=limits.MAX_SITES)]


class Failure(Message):
    state: Literal["failed", "refused", "cancelled"]
    site: Name  # where it arose
    message: Text


class Report(Message):
    """To P1, on submitting, on failing and on every new link: a job whose end P1 has not confirmed."""

    kind: Literal["report"] = "report"
    job: SignedJob
    failure: Failure | None = None


class Invite(Message):
    kind: Literal["invite"] = "invite"
    job: SignedJob


class Activity(Message):
    kind: Literal["activity"] = "activity"
    job: JobId
    doing: Doing
    only_repeats: bool = False  # its allowance covers no new question
    only_deals: bool = False


class Begin(Message):
    """With what a site must know of the others to refuse now, before any of them is charged."""

    kind: Literal["begin"] = "begin"
    job: JobId
    attempt: AttemptId
    only_repeating: list[Name] = Field(default_factory=list)
    only_dealing: list[Name] = Field(default_factory=list)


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


class Hop(Message):
    """To P1: whether this site has a link of its own to its successor."""

    kind: Literal["hop"] = "hop"
    direct: bool


class SiteNews(Message):
    name: Name
    up: bool
    direct: bool
    problem: Text | None


class Awaited(Message):
    site: Name
    doing: Doing | Literal["gone"]
    seconds_left: float | None = None


class JobNews(Message):
    job: JobId
    running: bool
    awaited: list[Awaited]


class Overview(Message):
    """From P1, which alone has a link to every site, so that `status` shows the same anywhere."""

    kind: Literal["overview"] = "overview"
    sites: list[SiteNews]
    jobs: list[JobNews]


NodeMessage = Report | Invite | Activity | Begin | Envelope | Broken | Ended | Hop | Overview
NODE_MESSAGE: TypeAdapter[NodeMessage] = TypeAdapter(Annotated[NodeMessage, Field(discriminator="kind")])

"""A question that all sites answer with totals, and the privacy level that stands between those and the ring.

A pooled statistic is one `Query`, in `stats/` or in the analysis that alone needs it. The round gives it noise,
replay, an audit entry, its limits and a line in the transcript.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import COUNT_UNIT, Term
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class PublicState:
    """What earlier rounds have made public, as far as reading a later one needs it."""

    n_sites: int
    noise: float  # the standard deviation in a pooled count; zero if totals are exact
    frame: PooledScale | None = None

    @property
    def settled_frame(self) -> PooledScale:
        if self.frame is None:
            raise ProtocolError("the coordinator asked about the rows before their columns were measured")
        return self.frame


class Query(Message, Generic[Reading]):
    """Its fields are the public parameters. A subclass narrows `name` to a literal of its own."""

    name: str
    stage: ClassVar[str] = "moments"  # what a job's progress shows meanwhile

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        """This site's true totals. It blocks."""
        raise NotImplementedError

    def opened(self, total: Words) -> Floats:
        """At P1: the pooled vector as all sites get it."""
        return words.to_floats(total) / COUNT_UNIT

    def read(self, opened: Floats, known: PublicState) -> Reading:
        """At every site. It raises ProtocolError on totals that cannot be true."""
        raise NotImplementedError

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """What transcript.jsonl shows of the round. Arrays may stand for lists."""
        return {"totals": opened.tolist()}

    def makes_known(self, opened: Floats, known: PublicState) -> PublicState:
        """What the later lines of a transcript are read with."""
        return known

    def check(self, spec: JobSpec, n_asked: int, known: PublicState) -> None:
        """Raise unless the signed job lets P1 choose this question, after `n_asked` others of its choosing."""
        raise ProtocolError("the coordinator asked a question that the job does not allow")

    @property
    def price(self) -> int | None:
        """Its parts of a private job's budget, if it names them itself."""
        return None

    @property
    def progress(self) -> str:
        return self.stage


class PrivacyLevel(Protocol):
    """A privacy level: how one site turns true totals into the vector that it adds, and what may be published."""

    is_exact: bool
    count_noise: float  # the standard deviation in a pooled count
    fewest_rows: float  # that a cluster or a tail needs to be published
    fewest_values: int  # that a site needs in a column for them to count

    def admit(self, query: Query[Any]) -> None:
        """Before every round, replayed ones too. Raises if the job cannot pay for it."""

    async def vector(self, round_index: int, query: Query[Any], rows: OwnRows) -> Words: ...


def packed(values: Floats) -> bytes:
    return values.astype("<f8").tobytes()


def unpacked(data: bytes) -> Floats:
    if len(data) % 8:
        raise ProtocolError("the totals cannot be true: they are cut short")
    return np.frombuffer(data, "<f8")


def shaped(opened: Floats, *shape: int) -> Floats:
    if len(opened) != np.prod(shape) or not np.isfinite(opened).all():
        raise ProtocolError("the totals cannot be true: they do not fit the question")
    return opened.reshape(shape)


def in_parts(opened: Floats, *shapes: int | tuple[int, ...]) -> list[Floats]:
    """The totals of a query that sends several arrays, one after another."""
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    parts = np.split(shaped(opened, ends[-1]), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

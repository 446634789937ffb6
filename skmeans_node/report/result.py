"""A finished job as one or more sites hold it, read from their nodes piece by piece."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Protocol

import pyarrow as pa

from skmeans_node.spec.model import Attestation, Model
from skmeans_node.spec.views import Holding


class Holder(Protocol):
    """A site's node, however it is reached."""

    def holding(self, job_id: str) -> Holding: ...

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]: ...

    def labels(self, job_id: str) -> AbstractContextManager[IO[bytes]]:
        """As an Arrow stream."""


@dataclass(frozen=True)
class Result:
    job: str
    models: list[Model]  # the recommended one first
    rounds: Callable[[], Iterable[tuple[bytes, bytes]]] | None  # None for someone who may not see single rows
    labels: dict[str, Callable[[], Iterable[pa.RecordBatch]]]  # by site
    warnings: dict[str, list[str]]
    stale: frozenset[str] = frozenset()  # sites whose labels go by row numbers that their table no longer has

    @property
    def doubts(self) -> list[str]:
        """About units. Only someone who holds every site, as under `local`, may put them on a page."""
        if not self.warnings.keys() >= set(self.models[0].sites):
            return []
        return [f"At {site}, {text}" for site, own in self.warnings.items() for text in own if "lies far from" in text]

    @classmethod
    def fetch(cls, job_id: str, holders: Sequence[Holder]) -> "Result":
        holdings = [holder.holding(job_id) for holder in holders]
        first = holdings[0]
        signed = {"attestation": Attestation.model_validate(first["attestation"])}
        models = [Model.model_validate_json(text).model_copy(update=signed) for text in first["models"]]
        labels = {
            held["site"]: partial(_label_batches, holder, job_id)
            for holder, held in zip(holders, holdings, strict=True)
            if held["with_rows"] and models[0].has_labels_for(held["site"])
        }
        rounds = partial(holders[0].rounds, job_id) if first["with_rows"] else None
        return cls(job_id, models, rounds, dict(labels), {held["site"]: held["warnings"] for held in holdings})

    def in_memory(self) -> "Result":
        """A copy that no longer needs the nodes."""
        labels = {site: list(batches()).copy for site, batches in self.labels.items()}
        return replace(self, rounds=None if self.rounds is None else list(self.rounds()).copy, labels=dict(labels))


def _label_batches(holder: Holder, job_id: str) -> Iterator[pa.RecordBatch]:
    with holder.labels(job_id) as stream:
        yield from pa.ipc.open_stream(stream)

"""A finished job as one or more sites hold it, read from their nodes piece by piece."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from skmeans_node.service.client import Client
from skmeans_node.spec.model import Attestation, Model


@dataclass(frozen=True)
class Result:
    job: str
    models: list[Model]  # the recommended one first
    rounds: Callable[[], Iterable[tuple[bytes, bytes]]]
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
    def fetch(cls, job_id: str, clients: Sequence[Client]) -> "Result":
        labels, warnings = {}, {}
        for client in clients:
            held = client.call("attestation", job=job_id)
            labels[held["site"]] = partial(_label_batches, client, job_id)
            warnings[held["site"]] = client.job(job_id)["warnings"]
        attestation, first = Attestation.model_validate(held["attestation"]), clients[0]
        texts = (first.call("model", job=job_id, at=at) for at in range(len(attestation.models)))
        models = [Model.model_validate_json(text).model_copy(update={"attestation": attestation}) for text in texts]
        labels = {site: batches for site, batches in labels.items() if models[0].has_labels_for(site)}
        return cls(job_id, models, partial(_rounds, first, job_id), dict(labels), warnings)

    def in_memory(self) -> "Result":
        """A copy that no longer needs the nodes."""
        labels = {site: list(batches()).copy for site, batches in self.labels.items()}
        return replace(self, rounds=list(self.rounds()).copy, labels=dict(labels))


def _rounds(client: Client, job_id: str) -> Iterator[tuple[bytes, bytes]]:
    for at in itertools.count():
        if (record := client.call("round", job=job_id, at=at)) is None:
            return
        yield record[0], record[1]


def _label_batches(client: Client, job_id: str) -> Iterator[pa.RecordBatch]:
    yield from pa.ipc.open_stream(io.BufferedReader(_RemoteLabels(client, job_id)))


class _RemoteLabels(io.RawIOBase):
    def __init__(self, client: Client, job_id: str) -> None:
        self._fetch = partial(client.call, "labels", job=job_id)
        self._n_fetched = 0
        self._spare = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._spare:
            self._spare = memoryview(self._fetch(at=self._n_fetched))
            self._n_fetched += len(self._spare)
        n_bytes = min(len(buffer), len(self._spare))
        buffer[:n_bytes], self._spare = self._spare[:n_bytes], self._spare[n_bytes:]
        return n_bytes

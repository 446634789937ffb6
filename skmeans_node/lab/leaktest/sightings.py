"""What the curious site, p1, sees of the other sites in a job, beside the truth that it is scored against.

It takes its own numbers, noise included, out of every total. Arrays are in the columns of the whole
table, with NaN for a column that a job left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Partition
from skmeans_node.crypto import words
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import Feature
from skmeans_node.lab.simulator.machine import SimulatedMachine
from skmeans_node.lab.simulator.simulation import Ending, Simulation
from skmeans_node.methods.ring.questions import Question
from skmeans_node.methods.transcript import transcript_lines
from skmeans_node.node.budget import StoredLedger
from skmeans_node.privacy.answers import Answers
from skmeans_node.privacy.frame import Frame, read_moments
from skmeans_node.rounds.host import Host
from skmeans_node.spec.wire import decode

CURIOUS = "p1"
Tags = NDArray[np.uint64]


@dataclass(frozen=True)
class Victims:
    """The other sites' rows. A set of them is known by the sum of their random tags."""

    columns: list[str]
    rows: Floats  # (n, d), NaN where a cell is missing
    tags: Tags  # (n,)

    def without(self, row: int) -> "Victims":
        return Victims(self.columns, np.delete(self.rows, row, axis=0), np.delete(self.tags, row))


@dataclass(frozen=True)
class Sightings:
    """Every cluster of every model in every round of one job."""

    sums: Floats  # (s, d): Σx as seen, with the true count in place of the noised one
    counts: Ints  # (s,) true
    tags: Tags  # (s,) true
    partition: Ints  # (s,): the clusters of one model in one round share a number
    first_sums: Floats  # (d,): Σx over the present cells, from the first Π-sum
    mean: Floats  # (d,): what a missing cell counted as


def sight(ending: Ending, simulation: Simulation, victims: Victims) -> Sightings:
    model = ending.model
    used = [victims.columns.index(name) for name in model.columns]
    mean, scale = np.array(model.mean), np.array(model.scale)
    points = np.nan_to_num((victims.rows[:, used] - mean) / scale)
    own_first, *own_lines = _own_transcript(ending, simulation)

    sums, counts, tags = [], [], []
    for line, own in zip(ending.transcript[1:], own_lines, strict=True):
        if line["phase"] == "moments" or line["sums"] is None:  # these occur under dp
            continue
        centers = np.array(line["centers"])
        seen = np.subtract(line["sums"], own["sums"]) - np.subtract(line["counts"], own["counts"])[:, None] * centers
        first = 0
        for k in (asked["k"] for asked in line["models"]):
            scaled = (centers[first : first + k] - mean) / scale
            labels = (np.square(scaled).sum(axis=1) - 2 * points @ scaled.T).argmin(axis=1)
            counts.append(np.bincount(labels, minlength=k))
            tags.append(np.zeros(k, np.uint64))
            np.add.at(tags[-1], labels, victims.tags)
            sums.append(seen[first : first + k] + counts[-1][:, None] * centers[first : first + k])
            first += k

    def widened(values: Floats) -> Floats:
        wide = np.full((*values.shape[:-1], len(victims.columns)), np.nan)
        wide[..., used] = values
        return wide

    opening = ending.transcript[0]
    kept = [opening["columns"].index(name) for name in model.columns]
    other_sums, other_counts = (np.subtract(opening[term], own_first[term])[kept] for term in ("sums", "counts"))
    first_sums = other_sums + (np.isfinite(victims.rows[:, used]).sum(axis=0) - other_counts) * mean
    partition = np.repeat(np.arange(len(counts)), list(map(len, counts)))
    return Sightings(
        widened(np.concatenate(sums)),
        np.concatenate(counts),
        np.concatenate(tags),
        partition,
        widened(first_sums),
        widened(mean),
    )


class _OwnSite:
    """As much of a `Host` as it takes to give the curious site's answers again."""

    def __init__(self, machine: SimulatedMachine) -> None:
        self.columns = machine.table.columns
        self.noise_secret = machine.noise_secret
        self.fences_extremes = machine.dataset.fence_extremes
        self._values = machine.table.values

    def open(self, features: Sequence[Feature]) -> Partition:
        return LocalPartition(self._values, features)


def _own_transcript(ending: Ending, simulation: Simulation) -> list[dict[str, Any]]:
    """The transcript as it would be with the curious site's vectors alone."""
    site, job = simulation.nodes[CURIOUS].site, ending.records[CURIOUS].job
    if job.spec.privacy == "dp":
        ledger = StoredLedger(site.store, site.audit, job)
        vectors = (np.frombuffer(ledger.stored(at), "<u4").reshape(-1, 4) for at in range(len(ending.rounds)))
        return list(transcript_lines(zip((asked for asked, _ in ending.rounds), map(_opened, vectors), strict=True)))

    (opening, opened), *later = ending.rounds
    host, layout = cast(Host, _OwnSite(simulation.machines[CURIOUS])), Layout(decode(opening, Question).inputs)
    counts, means, _ = read_moments(Answers(host, layout, job.spec.privacy).moments())[1:].reshape(3, -1)
    frame = Frame.of(layout, np.frombuffer(opened, "<f8"), job.spec.scale)
    answers, records = Answers(host, frame.layout, job.spec.privacy), [(opening, opened)]
    answers.prepare(frame)
    for asked, _ in later:
        question = decode(asked, Question)
        records.append((asked, _opened(answers.tallies(question.phase, question.models(len(frame.counts))))))
    first = {"counts": counts[layout.shown_order], "sums": (counts * means)[layout.shown_order]}
    return [first, *list(transcript_lines(records))[1:]]


def _opened(vector: words.Words) -> bytes:
    return words.to_floats(vector).tobytes()

"""What the curious site, p1, sees of the other sites in a job, beside the truth that it is scored against.

It takes its own numbers, noise included, out of every total. Arrays are in the columns of the whole
table, with NaN for a column that a job left out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.reference import nearest
from skmeans_node.crypto.words import Words
from skmeans_node.lab.simulator.simulation import Ending, Simulation
from skmeans_node.report.transcript import stored_queries
from skmeans_node.rounds import rounds
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.pi_sum import masked
from skmeans_node.rounds.query import PublicState
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table, digest_of

CURIOUS = "p1"
Tags = NDArray[np.uint64]
Line = dict[str, Any]


@dataclass(frozen=True)
class Victims:
    """The other sites' rows. A set of them is known by the sum of their random tags."""

    columns: list[str]
    rows: Floats  # (n, d), NaN where a cell is missing
    tags: Tags  # (n,)

    def places_of(self, model: Model) -> list[int]:
        return [self.columns.index(name) for name in model.columns]

    def labels_by(self, model: Model, present: "Victims") -> Labels:
        """−1 for a row that was not among the `present` ones."""
        fill = np.array(model.fitted_mean) if model.fill == "mean" else None
        cells = self.rows[:, self.places_of(model)]
        labels = nearest(cells, np.array(model.fitted_centers), np.array(model.scale), fill=fill)[0]
        return np.where(np.isin(self.tags, present.tags), labels, -1)

    def one_row_apart(self, tags: Iterable[int]) -> Iterator[tuple[int, int, int]]:
        """Each pair of these sets that differ by one row: that row, and the places of the larger and the smaller."""
        rows, sets = {tag: row for row, tag in enumerate(self.tags.tolist())}, np.fromiter(tags, np.uint64)
        differences = sets[:, None] - sets
        for larger, smaller in zip(*np.nonzero(np.isin(differences, self.tags)), strict=True):
            yield rows[int(differences[larger, smaller])], larger, smaller

    def without(self, row: int) -> "Victims":
        return Victims(self.columns, np.delete(self.rows, row, axis=0), np.delete(self.tags, row))

    def patterns(self) -> "Victims":
        """The same rows as 1 for a cell that is present and 0 for a gap."""
        return replace(self, rows=np.isfinite(self.rows).astype(np.float64))


@dataclass(frozen=True)
class Sightings:
    """Every cluster of every model in every round of one job."""

    sums: Floats  # (s, d): Σx over the present cells as seen, with the true counts in place of the noised ones
    present: Floats  # (s, d): the values in each sum as seen, where the job counted them
    counts: Ints  # (s,) true
    tags: Tags  # (s,) true
    partition: Ints  # (s,): the clusters of one model in one round share a number
    first_sums: Floats  # (d,): Σx over the present cells, from the moments
    first_squares: Floats  # (d,): Σ(x − mean)², likewise
    first_counts: Floats  # (d,)
    mean: Floats  # (d,)
    furthest_tail: Floats  # (d,): the highest threshold that seemed to have a row above it

    def patterns(self) -> "Sightings":
        """The counts of values, as if they were sums over `Victims.patterns`."""
        return replace(self, sums=self.present, first_sums=self.first_counts)


@contextmanager
def own_vectors() -> Iterator[dict[str, list[Words]]]:
    """What the curious site adds in each round, by job. Any real site knows as much."""
    sent: dict[str, list[Words]] = defaultdict(list)

    def noting(party: Party, vector: Words, context: bytes) -> Words:
        if party.cohort.names[party.position] == CURIOUS:
            sent[party.job.id].append(vector)
        return masked(party, vector, context)

    with patch.object(rounds, "masked", noting):
        yield sent


def line_pairs(ending: Ending, simulation: Simulation, sent: dict[str, list[Words]]) -> list[tuple[Line, Line]]:
    """Each line of the transcript, and that line as it would be with the curious site's vector alone."""
    job = ending.records[CURIOUS].job
    known, pairs = PublicState(len(simulation.names), noise=0.0), []
    for (query, total), vector in zip(stored_queries(ending.rounds), sent.pop(job.id), strict=True):
        own_line = query.line(query.opened(vector), known)
        pairs.append(({"phase": query.name} | query.line(total, known), own_line))
        known = query.makes_known(total, known)
    return pairs


def sight(ending: Ending, pairs: list[tuple[Line, Line]], victims: Victims) -> Sightings:
    model = ending.model
    used = victims.places_of(model)
    mean, scale, rows = np.array(model.fitted_mean), np.array(model.scale), victims.rows[:, used]
    is_present, points = np.isfinite(rows), np.nan_to_num((rows - mean) / scale)
    is_summed = (is_present | (model.fill == "mean")) & is_present.any(axis=1, keepdims=True)
    is_summed = is_summed.astype(np.float64)

    sums, present, counts, tags = [], [], [], []
    for line, own in pairs:
        if "models" not in line or line["sums"] is None:  # the closing round under dp has no sums
            continue
        centers = np.array(line["centers"])
        n_seen = np.subtract(line["counts"], own["counts"])[:, None]
        if has_gaps := "present" in line:
            n_seen = np.subtract(line["present"], own["present"])
        seen = np.subtract(line["sums"], own["sums"]) - n_seen * centers
        present.append(n_seen if has_gaps else np.full(centers.shape, np.nan))
        ends = np.cumsum([asked["k"] for asked in line["models"]])[:-1]
        for own_centers, offsets in zip(np.split(centers, ends), np.split(seen, ends), strict=True):
            scaled = (own_centers - mean) / scale
            labels = (is_summed @ np.square(scaled).T - 2 * points @ scaled.T).argmin(axis=1)
            members = (labels == np.arange(len(scaled))[:, None]) & is_present.any(axis=1)
            counts.append(members.sum(axis=1))
            tags.append(members @ victims.tags)
            n_summed, n_filled = (members.astype(np.float64) @ each for each in (is_summed, is_summed * ~is_present))
            sums.append(offsets + n_summed * own_centers - n_filled * mean)

    def widened(values: Floats) -> Floats:
        wide = np.full((*values.shape[:-1], len(victims.columns)), np.nan)
        wide[..., used] = values
        return wide

    opening, own = [
        pair for pair in pairs if pair[0]["phase"] == "moments" and {*model.columns} <= {*pair[0]["columns"]}
    ][-1]
    kept = [opening["columns"].index(name) for name in model.columns]
    n, total, squares = (np.subtract(opening[term], own[term])[kept] for term in ("counts", "sums", "squares"))
    return Sightings(
        widened(np.concatenate(sums)),
        widened(np.concatenate(present)),
        np.concatenate(counts),
        np.concatenate(tags),
        np.repeat(np.arange(len(counts)), list(map(len, counts))),
        widened(total + (is_present.sum(axis=0) - n) * mean),
        widened(squares - 2 * mean * total + n * mean**2),
        widened(n),
        widened(mean),
        _furthest_tail(pairs, victims.columns),
    )


def _furthest_tail(pairs: list[tuple[Line, Line]], columns: list[str]) -> Floats:
    furthest = np.full(len(columns), np.nan)
    for line, own in pairs:
        if line["phase"] != "tails":
            continue
        for name, counts, own_counts in zip(line["columns"], line["above"], own["above"], strict=True):
            for (threshold, count), (_, own_count) in zip(counts, own_counts, strict=True):
                if count - own_count > 0.5 and name in columns:
                    furthest[columns.index(name)] = np.fmax(furthest[columns.index(name)], threshold)
    return furthest


def done(ending: Ending) -> Ending:
    if ending.failure is not None:
        detail = ending.records[ending.failure.site].detail
        raise SkmeansError("\n".join(filter(None, (ending.failure.message, detail))))
    return ending


def with_values(table: Table, values: Floats) -> Table:
    return replace(table, values=values, digest=digest_of(values, None), id_columns=(), read_carried=None)

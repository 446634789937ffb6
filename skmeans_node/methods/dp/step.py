"""Lloyd's step in a private job: P1 names centres and radii, and gets each cluster's count and clipped pull.

Every check here reads only the job, the declared bounds and noised totals. Everything is in the scaled space.
Shapes: k clusters, d features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Bools, Floats, Ints, exact_sum
from skmeans_node.compute.kernels.grids import COUNT_WEIGHT, UNIT, presence_weight, squared_pull_length
from skmeans_node.features.columns import Layout
from skmeans_node.methods.dp.questions import BoundedRows, PricedQuery, plausible
from skmeans_node.privacy.dp import PARTS, noise_in_rows
from skmeans_node.rounds.query import PublicState, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message

PULL_LENGTH = math.sqrt(squared_pull_length(0)) / UNIT
_CLEARLY = 3.0  # standard deviations of noise
_FEW = 0.25  # of a cluster's rows
_SETTLED = 0.003  # of the inertia

Step = Literal["init", "lloyd", "closing"]


@dataclass(frozen=True)
class Probe:
    centers: Floats  # (k, d)
    radii: Floats  # (k,) no row pulls further than this


@dataclass(frozen=True)
class ProbeReading:
    probe: Probe
    counts: Floats  # (k,)
    squares: Floats  # (k,) Σ|u|², where u is a row's offset in radii, cut to length 1
    pulls: Floats | None  # (k, d) Σu; the closing round has none
    present: Floats  # (k, d) the values in each pull
    noise: float  # in a term of `pulls`, or else of `squares`
    count_noise: float
    share_noise: float = 0.0  # in `present`, were the count known

    @classmethod
    def of(cls, probe: Probe, terms: Floats, noise: float, gapped: list[list[int]]) -> "ProbeReading":
        d = probe.centers.shape[1]
        if terms.shape[1] == 2:
            counts = (terms[:, 0] + terms[:, 1]) / UNIT
            return cls(
                probe, counts, terms[:, 0] / UNIT, None, counts[:, None].repeat(d, 1), noise, noise * math.sqrt(2)
            )
        counts, noise = terms[:, 0] / COUNT_WEIGHT, noise * math.sqrt(squared_pull_length(len(gapped)))
        present, weight = counts[:, None].repeat(d, 1), presence_weight(len(gapped))
        for block, surplus in zip(gapped, terms[:, 2 + d :].T, strict=True):
            present[:, block] = (counts + surplus / weight)[:, None] / 2
        squares, pulls = counts - terms[:, 1] / UNIT, terms[:, 2 : 2 + d] / UNIT
        share_noise = noise / weight / 2 if gapped else 0.0
        return cls(probe, counts, squares, pulls, present, noise / UNIT, noise / COUNT_WEIGHT, share_noise)

    def shares(self, pooled: Floats) -> tuple[Floats, Floats]:
        """(k, d): how many of a cluster's rows have a value, and the doubt in that. Noise draws it to `pooled` (d,)."""
        counts = np.maximum(self.counts, 2 * self.count_noise)[:, None]
        noise = np.square(self.share_noise / counts) + np.square(self.count_noise / counts / 2)
        gains = pooled * (1 - pooled) / (pooled * (1 - pooled) + noise)
        seen = 1 - (self.counts[:, None] - self.present) / counts
        return np.clip(pooled + gains * (seen - pooled), 0.0, 1.0), np.sqrt(gains * noise)

    def unknown(self, pooled: Floats) -> Bools:
        """(k, d): where a cluster has too few values to tell from none."""
        noise = math.sqrt(self.share_noise * self.share_noise + self.count_noise * self.count_noise / 4)
        return (self.present < _CLEARLY * noise) & (self.shares(pooled)[0] < _FEW)

    @property
    def inertias(self) -> Floats:
        """(k,) with each row's distance cut to the radius."""
        return self.squares * self.probe.radii * self.probe.radii

    @property
    def inertia(self) -> float:
        return max(0.0, exact_sum(self.inertias))

    @property
    def inertia_noise(self) -> float:
        """Of the closing round."""
        widest = float(self.probe.radii.max())
        relative = np.square(np.square(self.probe.radii / widest))
        return self.noise * widest * widest * math.sqrt(exact_sum(relative))

    @property
    def has_settled(self) -> bool:
        """Whether a further step would gain little, or only follow the noise."""
        assert self.pulls is not None
        weights = self.probe.radii**2 / np.maximum(self.counts, self.count_noise)
        beyond_noise = np.square(self.pulls).sum(axis=1) - 2.5 * self.pulls.shape[1] * self.noise**2
        return bool((weights * beyond_noise).sum() <= _SETTLED * self.inertia)


CELLS_PER_CLUSTER = 6
MOST_SCOUTS = 64
MOST_SCALING_ROUNDS = 11


class AskedProbe(Message):
    centers: bytes
    radii: bytes


class ClippedStep(PricedQuery[list[ProbeReading]]):
    name: Literal["pulls"] = "pulls"
    step: Step
    mean: bytes
    scale: bytes
    gapped: list[list[int]]  # the features of each column whose cells are counted by cluster
    asked: Annotated[list[AskedProbe], Field(min_length=1, max_length=limits.MAX_MODELS)]

    @classmethod
    def about(cls, frame: PooledScale, step: Step, probes: Sequence[Probe], parts: int) -> Self:
        asked = [AskedProbe(centers=packed(probe.centers), radii=packed(probe.radii)) for probe in probes]
        return cls(step=step, asked=asked, parts=parts, **_described(frame))

    @property
    def progress(self) -> str:
        return "init" if self.step == "init" else "lloyd"

    def _probes(self) -> list[Probe]:
        probes, d = [], len(self.mean) // 8
        for each in self.asked:
            if not each.radii or len(each.radii) % 8 or len(each.centers) != len(each.radii) * d:
                raise ProtocolError("the centres do not fit the columns")
            probes.append(Probe(unpacked(each.centers).reshape(-1, d).copy(), unpacked(each.radii).copy()))
        return probes

    def check(self, spec: JobSpec, n_asked: int, known: PublicState) -> None:
        frame = known.settled_frame
        if any(getattr(self, name) != value for name, value in _described(frame).items()):
            raise ProtocolError("the coordinator asked in another scale than the totals give")
        probes, low, high = self._probes(), frame.scaled(frame.limits.low), frame.scaled(frame.limits.high)
        most_models, most_centers = spec.n_starts, spec.k_max
        if self.step == "init":
            most_models, most_centers = int(spec.init is None), CELLS_PER_CLUSTER * spec.k_max + MOST_SCOUTS
        if MOST_SCALING_ROUNDS + n_asked >= spec.fitting_rounds:
            raise ProtocolError("the coordinator asked for more rounds than the job allows")
        too_long = sum(probe.centers.size for probe in probes) > 2 * limits.MAX_ROUND_VALUES
        if too_long or len(probes) > most_models or any(len(probe.radii) > most_centers for probe in probes):
            raise ProtocolError("the coordinator asked about more models or centres than the job allows")
        for probe in probes:
            inside = ((probe.centers >= low) & (probe.centers <= high)).all()
            if not (inside and ((probe.radii > 0) & (probe.radii <= (high - low).sum() * 2)).all()):
                raise ProtocolError("a centre or its radius lies outside the declared bounds")

    def add_up(self, rows: BoundedRows) -> list[tuple[Ints, int]]:
        grid, gapped = rows.frame.grid, np.array([block[0] for block in self.gapped], np.int64)
        if self.step == "closing":
            return [rows.clipped.spreads(grid, probe.centers, probe.radii) for probe in self._probes()]
        return [rows.clipped.pulls(grid, probe.centers, probe.radii, gapped) for probe in self._probes()]

    def read(self, opened: Floats, known: PublicState) -> list[ProbeReading]:
        probes, width = self._probes(), 2 if self.step == "closing" else 2 + len(self.mean) // 8 + len(self.gapped)
        ends = np.cumsum([len(probe.radii) for probe in probes])
        by_probe = zip(probes, np.split(plausible(opened, int(ends[-1]), width), ends[:-1]), strict=True)
        noise = noise_in_rows(known.noise, self.parts / len(probes))
        return [ProbeReading.of(probe, terms, noise, self.gapped) for probe, terms in by_probe]

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """Sums are of the rows as they were clipped."""
        mean, scale, shown = unpacked(self.mean), unpacked(self.scale), Layout(self.inputs).shown
        readings = self.read(opened, known)
        centers = mean + scale * np.concatenate([reading.probe.centers for reading in readings])
        radii = np.concatenate([reading.probe.radii for reading in readings])
        present, sums = np.concatenate([reading.present for reading in readings]), None
        if pulls := [reading.pulls for reading in readings if reading.pulls is not None]:
            sums = shown(present * centers + radii[:, None] * scale * np.concatenate(pulls)).tolist()
        line = {
            "phase": self.progress,
            "budget_share": self.parts / PARTS,
            "models": [{"key": key, "k": len(reading.counts)} for key, reading in enumerate(readings)],
            "centers": shown(centers).tolist(),
            "radii": radii.tolist(),
            "counts": np.concatenate([reading.counts for reading in readings]).tolist(),
            "sums": sums,
            "squares": np.concatenate([reading.inertias for reading in readings]).tolist(),
        }
        return line | ({"present": shown(present).tolist()} if self.gapped and pulls else {})


def _described(frame: PooledScale) -> dict[str, Any]:
    """A question repeats these, so that its line in the transcript needs no other."""
    plan, gapped = frame.plan, set(frame.gapped.tolist())
    blocks = [block for block in plan.layout.blocks if block[0] in gapped]
    return {"inputs": plan.layout.inputs, "mean": packed(plan.mean), "scale": packed(plan.scale), "gapped": blocks}

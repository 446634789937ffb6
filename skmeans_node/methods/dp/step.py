"""Lloyd's step in a private job: P1 names centres and radii, and gets each cluster's count and clipped pull.

Every check here reads only the job, the declared bounds and noised totals. Centres are in the scaled space.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats, Ints
from skmeans_node.features.columns import Layout
from skmeans_node.methods.dp.questions import BoundedRows, PricedQuery, plausible
from skmeans_node.methods.dp.readings import PARTS, Probe, ProbeReading, Step, noise_in_rows
from skmeans_node.rounds.query import PublicState, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message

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

"""A private job's stored rounds, as lines of transcript.jsonl. Sums are of the rows as they were clipped."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout
from skmeans_node.methods.dp.questions import Probes, Windows, unpacked
from skmeans_node.methods.dp.readings import PARTS, read_all
from skmeans_node.methods.dp.scaling import read_marginals
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import decode


def as_windows(question: bytes) -> Windows | None:
    try:
        return decode(question, Windows)
    except ProtocolError:
        return None


def private_lines(first: Windows, records: Iterable[tuple[bytes, bytes]]) -> Iterator[dict[str, Any]]:
    layout = Layout(first.inputs)
    for round_index, (question, heard) in enumerate(records):
        if windows := as_windows(question):
            line = _columns_line(layout, windows, unpacked(heard))
        else:
            line = _clusters_line(layout, decode(question, Probes), unpacked(heard), first.whole_noise)
        yield {"round": round_index} | line


def _columns_line(layout: Layout, windows: Windows, opened: Floats) -> dict[str, Any]:
    n_rows, (offsets, squares, missing) = read_marginals(layout, np.array(windows.asked), opened)
    centers, radii, counts = unpacked(windows.centers), unpacked(windows.radii), n_rows - missing
    sums = counts * centers + radii * offsets
    squares = counts * centers**2 + 2 * centers * radii * offsets + radii**2 * squares
    low, high = centers - radii, centers + radii
    for column, block in zip(layout.inputs, layout.blocks, strict=True):
        if column.levels:
            sums[block] = squares[block] = offsets[block]
            low[block], high[block] = 0.0, 1.0
    shown = [feature for feature in layout.shown_order if windows.asked[feature]]
    return {
        "phase": "moments",
        "budget_share": windows.parts / PARTS,
        "columns": [layout.names[feature] for feature in shown],
        "rows": n_rows,
        "centers": [],
        "windows": np.column_stack([low, high])[shown].tolist(),
        "counts": counts[shown].tolist(),
        "sums": sums[shown].tolist(),
        "squares": squares[shown].tolist(),
    }


def _clusters_line(layout: Layout, asked: Probes, opened: Floats, whole_noise: float) -> dict[str, Any]:
    mean, scale, shown = unpacked(asked.mean), unpacked(asked.scale), layout.shown_order
    probes = [each.probe(len(mean)) for each in asked.asked]
    readings = read_all(asked.step, probes, opened, whole_noise)
    centers = mean + scale * np.concatenate([probe.centers for probe in probes])
    radii = np.concatenate([probe.radii for probe in probes])
    counts, sums = np.concatenate([reading.counts for reading in readings]), None
    if pulls := [reading.pulls for reading in readings if reading.pulls is not None]:
        sums = (counts[:, None] * centers + radii[:, None] * scale * np.concatenate(pulls))[:, shown].tolist()
    return {
        "phase": "init" if asked.step == "init" else "lloyd",
        "budget_share": sum(probe.parts for probe in probes) / PARTS,
        "models": [{"key": key, "k": len(probe.radii)} for key, probe in enumerate(probes)],
        "centers": centers[:, shown].tolist(),
        "radii": radii.tolist(),
        "counts": counts.tolist(),
        "sums": sums,
        "squares": np.concatenate([reading.inertias for reading in readings]).tolist(),
    }

"""A job's stored rounds, as the lines of transcript.jsonl: all that it opened, in the data's units."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from skmeans_node.features.columns import Layout
from skmeans_node.methods.dp.transcript import as_windows, private_lines
from skmeans_node.methods.ring.questions import Question
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy.frame import Frame
from skmeans_node.spec.wire import decode


def transcript_lines(records: Iterable[tuple[bytes, bytes]]) -> Iterator[dict[str, Any]]:
    """The clusters of all models in a round are listed one after another; `models` says whose they are."""
    records = iter(records)
    first = list(itertools.islice(records, 1))
    records = itertools.chain(first, records)
    if first and (windows := as_windows(first[0][0])):
        yield from private_lines(windows, records)
        return
    frame = None
    for round_index, (asked, heard) in enumerate(records):
        question, opened = decode(asked, Question), np.frombuffer(heard, "<f8")
        line: dict[str, Any] = {"round": round_index, "phase": question.phase}
        if frame is None:
            layout = Layout(question.inputs)
            frame = Frame.of(layout, opened, "none")  # the scales play no part in the data's units
            counts, means, variances = opened[1:].reshape(3, -1)[:, layout.shown_order]
            yield line | {
                "columns": [layout.names[feature] for feature in layout.shown_order],
                "rows": float(opened[0]),
                "centers": [],
                "counts": counts.tolist(),
                "sums": (counts * means).tolist(),
                "squares": (counts * (means**2 + variances)).tolist(),
                "means": means.tolist(),
                "variances": variances.tolist(),
            }
            continue
        shown = frame.layout.shown_order
        by_model = Totals.split(frame, question.models(len(shown)), opened)
        sums, squares = zip(*(totals.in_data_units() for totals in by_model.values()), strict=True)
        yield line | {
            "models": [{"key": key, "k": len(totals.counts)} for key, totals in by_model.items()],
            "centers": np.concatenate([totals.centers for totals in by_model.values()])[:, shown].tolist(),
            "counts": np.concatenate([totals.counts for totals in by_model.values()]).tolist(),
            "sums": np.concatenate(sums)[:, shown].tolist(),
            "squares": np.concatenate(squares)[:, shown].tolist(),
            "noise_variances": [(totals.noise * frame.grid.step**2)[shown].tolist() for totals in by_model.values()],
        }

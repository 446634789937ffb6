"""What sampling a large table does to `--stability 20`, against resamples of all its rows from the same starts."""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import study
from benchmarks.common import gaussians, print_table
from skmeans_node.analyses.stability import analysis
from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import as_table, simulate
from skmeans_node.tables.table import Table

N_ROWS = 1_000_000
SECRETS = range(3)


def cases() -> Iterator[tuple[str, Floats, str, dict[str, Any]]]:
    table = study.study_table(N_ROWS).drop_columns(["id", "score"])
    logs = [f"c{table.column_names.index(name) + 1}=log" for name in study.AMOUNTS]
    yield "the study", np.column_stack([column.to_numpy() for column in table]), "2..10", {"transform": logs}
    rng = np.random.default_rng(1)
    rows = np.exp(gaussians(N_ROWS, 6, 3, 1.0, seed=1) / 2)
    rows[:200] += 30
    rows[rng.random(rows.shape) < 0.05] = np.nan
    yield "long tails, gaps and a group of 200", rng.permutation(rows), "3..8", {}
    yield "a single cloud", gaussians(N_ROWS, 5, 1, 0.0), "2..6", {}


def stabilities(sites: list[Table], k: str, secret: int, options: dict[str, Any]) -> Floats:
    models = simulate(sites, k, noise_seed=secret, stability=20, **options).models
    return np.concatenate([model.validity.stability for model in models if model.validity])


def lines() -> Iterator[list[object]]:
    for name, rows, k, options in cases():
        sites, errors = list(map(as_table, np.split(rows, [N_ROWS // 2, N_ROWS * 8 // 10]))), []
        for secret in SECRETS:
            with patch.multiple(analysis, SAMPLED_ROWS=100 * N_ROWS, _SAMPLED_CELLS=2**40):
                whole = stabilities(sites, k, secret, options)
            errors += (stabilities(sites, k, secret, options) - whole).tolist()
        sizes = np.abs(errors)
        within = f"{(sizes <= 0.03).sum()} of {len(sizes)}"
        yield [name, k, within, f"{np.mean(errors):+.3f}", f"{sizes.mean():.3f}", f"{sizes.max():.3f}"]


if __name__ == "__main__":
    print_table(["table", "k", "clusters within 0.03", "mean difference", "mean size", "largest"], lines())

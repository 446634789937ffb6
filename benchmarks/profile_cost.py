"""What the profile costs, with the checks that share its first round, in a default job at all sites together.

The job runs in the simulator, whose three sites take turns in one thread, and its files are then written. The profile's
time is that of its rounds and of profile.csv. Starting Python and reading the tables are in neither figure.
"""

import argparse
import io
import time
from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import gaussians, print_machine, print_table
from benchmarks.whole_job import CASES
from skmeans_node.analyses.context import JobContext
from skmeans_node.analyses.profile.analysis import Profiling
from skmeans_node.analyses.profile.csv_file import write_profile_csv
from skmeans_node.lab.simulator.simulation import as_table, simulate
from skmeans_node.methods.registry import view_of
from skmeans_node.spec.model import Model


def costs(names: Sequence[str]) -> Iterator[list[object]]:
    marks: list[tuple[float, int]] = []
    run = Profiling.run

    async def timed(self: Profiling, job: JobContext, *arguments: Any) -> list[Model]:
        marks.append((time.process_time(), job.rounds.count))
        models = await run(self, job, *arguments)
        marks.append((time.process_time(), job.rounds.count))
        return models

    write_profile_csv(
        view_of(simulate(np.array_split(gaussians(900, 2, 2, 5.0), 3), 2).model), io.BytesIO()
    )  # loads the kernels
    for name in names:
        n_rows, d, k, spread = CASES[name]
        tables = list(map(as_table, np.array_split(gaussians(n_rows, d, k, spread), 3)))
        marks.clear()
        began = time.process_time()
        with patch.object(Profiling, "run", timed):
            model = simulate(tables, k).model
        ended = time.process_time()
        write_profile_csv(view_of(model), io.BytesIO())
        writing = time.process_time() - ended
        own, whole = marks[-1][0] - marks[0][0] + writing, ended - began + writing
        rounds = f"{marks[-1][1] - marks[0][1]} of {model.n_rounds}"
        yield [f"{n_rows:,} × {d}, k={k}", rounds, f"{own:.2f} s of {whole:.2f} s", f"{own / whole:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:3])
    names = parser.parse_args().cases
    print_machine()
    print_table(["table", "rounds", "processor time", "share"], costs(names))


if __name__ == "__main__":
    main()

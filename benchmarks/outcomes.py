"""What the default's noise does to the outcomes, what they give away, and what they cost: python -m benchmarks.outcomes

The studies are those of `tests/outcome_studies.py`. Run the cost on an idle machine.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.common import gaussians, print_machine, print_table
from benchmarks.whole_job import CASES, timed
from skmeans_node.lab.leaktest.trial import run_trial
from skmeans_node.spec.policy import Policy
from tests.outcome_studies import leak_study, noise_errors, power_study, root_mean_square, study
from tests.support import SKMEANS

SITES = (3, 12, 30)
ASKED = {
    "survival": "--survival time,died",
    "adjusted survival": "--survival time,died --adjust age,crp,stage",
    "adjusted and by arm, with one more outcome": "--survival time,died --outcome relapse --adjust age,stage --by arm",
    "adjusted and by arm, with two more": "--survival time,died --adjust age,crp,stage --by arm --outcome relapse,cost",
}


def noise(pool: ProcessPoolExecutor, n_studies: int) -> Iterator[list[object]]:
    for n_sites in SITES:
        for n_rows, hazard in ((600, 0.045), (2_000, 0.1)):
            studies = pool.map(partial(noise_errors, n_rows, n_sites, hazard=hazard), range(n_studies))
            lines, curves = (pd.concat(each) for each in zip(*studies, strict=True))
            yield [
                n_sites,
                f"{n_rows:,}; {study(n_rows, n_sites, 0, hazard=hazard).died.sum():.0f}",
                f"{root_mean_square(lines.events):.1f}",
                f"{root_mean_square(lines.errors):.2f}",
                f"{lines.is_withheld.sum() / (lines.errors.count() + lines.is_withheld.sum()):.0%}",
                f"{100 * root_mean_square(curves.error):.1f}",
                f"{(curves.error.abs() <= 0.03).mean():.1%}",
            ]


def power(pool: ProcessPoolExecutor, n_studies: int) -> Iterator[list[object]]:
    for n_sites in SITES:
        found = pd.concat(pool.map(partial(power_study, n_sites), range(2 * n_studies))).mean()
        tests = [(privacy, test) for test in ("outcome", "profile") for privacy in ("exact", "blurred")]
        yield [n_sites, *(f"{found[each]:.0%}" for each in tests)]


def leaks_of(n_studies: int, case: tuple[str, float]) -> list[object]:
    privacy, overlap = case
    tables, options = leak_study(overlap)
    n_repeats = 2 * n_studies if privacy == "blurred" else 5
    trial = run_trial(tables, 3, options | {"privacy": privacy}, n_jobs=Policy().max_jobs, n_repeats=n_repeats)
    times = trial.findings.pop("event times")
    told = (("moved_told", trial.moved_told), ("removed_told", trial.removed_told))
    return [
        "overlap" if overlap > 1 else "lie apart",
        privacy,
        sum(each.n_rebuilt for each in trial.findings.values()),
        f"{times.n_rebuilt} of {times.n_targeted}",
        *(f"{share:.0%} of {trial.n_trials[name]:,}" if share else "none arose" for name, share in told),
    ]


def cost(repeats: int) -> Iterator[list[object]]:
    n_rows, d, k, spread = CASES["records"]
    clustered = pd.DataFrame(gaussians(n_rows, d, k, spread)).add_prefix("c")
    rows = pd.concat([clustered, study(n_rows, 3, 0).drop(columns=["x", "y", "group"])], axis=1)
    with tempfile.TemporaryDirectory() as folder:
        out, paths = Path(folder, "result"), [Path(folder, f"{site}.parquet") for site in range(3)]
        for site, path in enumerate(paths):
            rows[rows.site == site].drop(columns="site").to_parquet(path, index=False)

        def run(options: str) -> tuple[float, int]:
            asked = "-k", k, "--columns", ",".join(clustered), *options.split()
            seconds, _ = timed(SKMEANS, "local", *paths, *asked, "--out", out)
            return seconds, json.loads((out / "model.json").read_text())["n_rounds"]

        run(list(ASKED.values())[-1])  # it fills the caches
        runs = np.array([[run(options) for options in ("", *ASKED.values())] for _ in range(repeats)])
    seconds, rounds = [median(each) for each in runs[..., 0].T], runs[0, :, 1]
    for name, own, n_rounds in zip(ASKED, seconds[1:], rounds[1:], strict=True):
        yield [
            name,
            f"{n_rounds - rounds[0]:.0f}",
            f"{seconds[0]:.1f} s",
            f"{own:.1f} s",
            f"{own / seconds[0] - 1:+.0%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["noise", "power", "leaks", "cost"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--studies", type=int, default=20, help="for each line; power and leaks take twice as many")
    given = parser.parse_args()
    print_machine()
    with ProcessPoolExecutor() as pool:
        if "noise" in given.only:
            titles = ["sites", "rows; deaths", "events", "estimates", "withheld", "curves", "within 3 points"]
            print_table(titles, noise(pool, given.studies))
        if "power" in given.only:
            titles = ["sites", "--outcome: exact", "blurred", "--profile: exact", "blurred"]
            print_table(titles, power(pool, given.studies))
        if "leaks" in given.only:
            titles = ["the groups", "level", "rows rebuilt", "times rebuilt", "a row that moved", "a row that left"]
            cases = [(privacy, overlap) for overlap in (0.5, 5.0) for privacy in ("exact", "blurred")]
            print_table(titles, pool.map(partial(leaks_of, given.studies), cases))
    if "cost" in given.only:
        print_table(["outcomes", "more rounds", "without", "with", "more time"], cost(5))


if __name__ == "__main__":
    main()

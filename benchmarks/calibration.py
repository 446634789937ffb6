"""Whether p-values, intervals and correlations are as good as they say: python -m benchmarks.calibration

Each case is a kind of column, a number of rows and of sites, equal or unequal clusters, and a privacy level.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd

from tests.calibration import CLUSTER_SHARES, SITE_SHARES, correlation_errors, null_study, rates
from tests.outcome_studies import null_lines, null_rates

ROWS = (300, 1_000, 5_000)
LEVELS = {"exact": ("exact", None), "blurred": ("blurred", None), "dp 1": ("dp", 1.0), "dp 10": ("dp", 10.0)}
FEWEST_JUDGED = 100  # tests or intervals; a case with fewer is counted only in its level's totals


def profile_case(n_columns: int, level: str, n_rows: int, n_sites: int, clusters: str) -> pd.DataFrame:
    """Under dp a job has few columns, since they share its budget."""
    privacy, epsilon = LEVELS[level]
    n_each = 3 if epsilon else 20
    studies = [
        null_study(n_rows, n_sites, clusters, privacy, seed, n_each=n_each, epsilon=epsilon)
        for seed in range(n_columns // (2 * n_each if epsilon else n_each))
    ]
    found = [each for each in studies if each is not None]
    lines = pd.concat(found) if found else pd.DataFrame()
    return lines.assign(privacy=level, rows=n_rows, sites=n_sites, clusters=clusters)


def correlation_case(n_jobs: int, level: str, n_rows: int, n_sites: int) -> dict[str, object]:
    privacy, epsilon = LEVELS[level]
    errors = np.concatenate([correlation_errors(n_rows, n_sites, privacy, seed, epsilon) for seed in range(n_jobs)])
    published = errors[~np.isnan(errors)]
    return {
        **{"privacy": level, "rows": n_rows, "sites": n_sites, "pairs": len(errors), "published": len(published)},
        **{"worst error": published.max(initial=0.0), "over 0.3": int((published > 0.3).sum())},
    }


def outcome_case(n_jobs: int, level: str, n_rows: int, n_sites: int) -> pd.DataFrame:
    """The outcomes depend on the site and the covariates, but on neither the cluster nor the treatment."""
    lines = pd.concat(null_lines(n_rows, n_sites, level, seed) for seed in range(n_jobs))
    return lines.assign(privacy=level, rows=n_rows, sites=n_sites)


def report_outcomes(lines: pd.DataFrame) -> None:
    for keys in (["privacy", "measure", "kind"], ["privacy", "rows", "sites"]):
        print(lines.groupby(keys)[["p"]].apply(null_rates).round(3).to_string(), end="\n\n")


def report(lines: pd.DataFrame) -> None:
    keys = ["privacy", "kind", "rows", "sites", "clusters"]
    cases, totals = (lines.groupby(by)[list(lines)].apply(rates) for by in (keys, keys[:2]))
    print(totals.round(3).to_string(), end="\n\n")
    tested, covered = cases[cases.tests >= FEWEST_JUDGED], cases[cases.intervals >= FEWEST_JUDGED]
    print(f"{len(tested)} of {len(cases)} cases have enough tests to judge. The worst rates:")
    print(tested[["p < 0.05", "p < 0.001"]].groupby("privacy").max().round(3).to_string(), end="\n\n")
    missed = pd.concat(
        [
            tested[(tested["p < 0.05"] > 0.07) | (tested["p < 0.001"] > 0.005)],
            covered[(covered.cover < 0.92) & (covered.cover < covered["pooled cover"] - 0.02)],
        ]
    )
    print(f"Cases that miss a target:\n{missed.round(3).to_string() if len(missed) else 'none'}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=600, help="of each kind in each case, and half as many under dp")
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=list(LEVELS))
    parts = ["profile", "correlations", "outcomes"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        if "profile" in given.only:
            cases = product([given.columns], given.levels, ROWS, SITE_SHARES, CLUSTER_SHARES)
            report(pd.concat(pool.map(profile_case, *zip(*cases, strict=True))))
        if "correlations" in given.only:
            cases = product([given.columns // 20], given.levels, ROWS, SITE_SHARES)
            print(pd.DataFrame(pool.map(correlation_case, *zip(*cases, strict=True))).round(2).to_string(index=False))
        if "outcomes" in given.only and (levels := [level for level in given.levels if not LEVELS[level][1]]):
            cases = product([given.columns // 10], levels, ROWS, SITE_SHARES)
            report_outcomes(pd.concat(pool.map(outcome_case, *zip(*cases, strict=True))))

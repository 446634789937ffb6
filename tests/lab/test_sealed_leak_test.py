"""From sealed jobs' models alone, the curious site rebuilds rows under `exact`, and none under the default."""

import re

import pytest

from skmeans_node.lab.leaktest.sealed import run_sealed_trial
from skmeans_node.lab.simulator.simulation import as_table
from skmeans_node.methods.sealed import noise
from skmeans_node.spec.policy import Policy
from tests.datasets import hospitals
from tests.support import blobs, dealt, needs_shared_data, skmeans, soak, write_csv

pytestmark = pytest.mark.slow
ALLOWANCE = Policy().max_jobs


def trial(sites, k, privacy, n_jobs, n_targets):
    return run_sealed_trial(list(map(as_table, sites)), k, {"privacy": privacy}, n_jobs=n_jobs, n_targets=n_targets)


@needs_shared_data
def test_over_a_whole_allowance_rows_are_rebuilt_only_under_exact():
    n_targets = soak(quick=1, full=3)
    exact, blurred = (
        trial(hospitals(), 4, "exact", 2, n_targets),
        trial(hospitals(), 4, "blurred", ALLOWANCE, n_targets),
    )
    print(exact, blurred, sep="\n")
    assert [finding.n_rebuilt for finding in exact.findings.values()] == [n_targets] * 4
    assert [finding.n_rebuilt for finding in blurred.findings.values()] == [0] * 4
    assert [finding.n_targeted for finding in blurred.findings.values()] == [n_targets, n_targets, 0, n_targets]
    assert exact.presence_told == 1 and blurred.presence_told < 0.85
    assert blurred.inertia == pytest.approx(exact.inertia, rel=0.02)


def test_without_the_noise_for_outliers_it_finds_the_hole(monkeypatch):
    """One row lies far from its tight cluster, and well within the fences."""
    rows = blobs(300, d=8, spread=30)
    rows[250] += 45
    assert trial(dealt(rows, 3), 3, "blurred", 8, 1).findings["between jobs"].n_rebuilt == 0
    monkeypatch.setattr(noise, "OUTLIER_NOISE", 0.0)
    monkeypatch.setattr(noise, "_RUNGS", noise._RUNGS / 16)
    assert trial(dealt(rows, 3), 3, "blurred", 8, 1).findings["between jobs"].n_rebuilt == 1


def test_the_command_prints_a_line_for_each_attack(tmp_path):
    path = write_csv(tmp_path / "rows.csv", blobs(150, d=8, spread=1))
    shown = skmeans("leak-test", path, "-k", 2, "--jobs", 2, "--mode", "sealed").stdout
    assert re.search(r"Compare two versions .* 3 of 3 rows rebuilt.* 0 of 3 rows rebuilt", shown)
    assert re.search(r"alone in its cluster +3 of 3 rows rebuilt.* no such case arose", shown)
    assert "dp" not in shown.splitlines()[0] and "one round with the next" not in shown

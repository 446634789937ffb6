"""The curious site rebuilds rows under `exact`, and none under the default."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

from skmeans_node.lab.leaktest.trial import _Scoring, run_trial
from skmeans_node.lab.simulator.simulation import as_table, simulate
from skmeans_node.privacy import lasting
from skmeans_node.spec.policy import Policy
from tests.datasets import benchmark_set, hospitals
from tests.outcome_studies import leak_study, study
from tests.support import blobs, dealt, needs_shared_data, skmeans, write_csv

ALLOWANCE = Policy().max_jobs


def trial(sites, k, privacy, n_jobs, n_versions=1):
    return run_trial(list(map(as_table, sites)), k, {"privacy": privacy}, n_jobs=n_jobs, n_versions=n_versions)


@pytest.mark.parametrize(
    ("sites", "k", "most_cost", "most_told"),
    [
        pytest.param(hospitals, 4, 0.01, 0.60, id="hospitals", marks=needs_shared_data),
        pytest.param(lambda: dealt(load_digits().data, 3), 10, 0.01, 0.72, id="digits"),
        pytest.param(
            lambda: dealt(benchmark_set("pendigits")[0], 3),
            10,
            0.01,
            0.65,
            id="pendigits",
            marks=needs_shared_data,
        ),
    ],
)
def test_over_a_whole_allowance_rows_are_rebuilt_only_under_exact(sites, k, most_cost, most_told):
    exact, blurred = trial(sites(), k, "exact", 4), trial(sites(), k, "blurred", ALLOWANCE, 3)
    print(exact, blurred, sep="\n")
    by_models = "signed models", "made-up models"
    for attack in ("between rounds", "between jobs", "between versions", "far values", "between filters", *by_models):
        assert exact.findings[attack].n_rebuilt > 0
        assert blurred.findings[attack].n_targeted > 0
    assert [finding.n_rebuilt for finding in blurred.findings.values()] == [0] * 10
    if np.isnan(np.concatenate(sites())).any():
        assert exact.findings["gaps"].n_rebuilt > 0
        assert blurred.findings["gaps"].n_targeted > 0
    assert exact.presence_told == 1
    assert blurred.presence_told < most_told
    assert exact.filter_told == 1
    assert blurred.filter_told < 0.75
    assert blurred.inertia < (1 + most_cost) * exact.inertia


def test_without_lasting_noise_it_finds_the_hole(monkeypatch):
    """One row lies far out in a rare flag's column, but inside its fence."""
    rows = np.column_stack([blobs(1_500, d=15, spread=1), np.arange(1_500) % 125 == 0])
    rows[1_250, -1] = 7.5
    assert trial(dealt(rows, 3), 3, "blurred", 12).findings["between jobs"].n_rebuilt == 0
    for name in ("SET_NOISE", "ROW_NOISE", "OUTLIER_NOISE"):
        monkeypatch.setattr(lasting, name, 0.0)
    monkeypatch.setattr(lasting, "VERSION_ROWS", (0.0, 0.0))
    assert trial(dealt(rows, 3), 3, "blurred", 12).findings["between jobs"].n_rebuilt > 0


def whole_study(privacy, n_jobs):
    rows = blobs(450, d=8, spread=1)
    rows[:, 0], rows[:, 1] = np.exp(rows[:, 0]), 90 * rows[:, 1] % 360
    rows = np.column_stack([rows, np.random.default_rng(0).random(450) < 0.3])
    options = {"transform": {"c1": "log", "c2": "cycle:360"}, "weight": {"c3": 2}, "scale": "robust", "stability": 5}
    options |= {"columns": [f"c{at}" for at in range(1, 8)], "profile": ["c8", "c9"], "privacy": privacy}
    return run_trial(list(map(as_table, dealt(rows, 3))), 3, options, n_jobs=n_jobs, n_versions=1)


def test_a_whole_study_gives_no_row_away():
    exact, blurred = whole_study("exact", 2), whole_study("blurred", ALLOWANCE)
    print(exact, blurred, sep="\n")
    for attack in ("between rounds", "between resamples", "between filters", "between profiles"):
        assert exact.findings[attack].n_rebuilt > 0
        assert blurred.findings[attack].n_targeted > 0
    assert not any(finding.n_rebuilt for finding in blurred.findings.values())
    assert exact.outcome_told == 1


def with_outcomes(privacy, overlap, n_repeats):
    tables, options = leak_study(overlap)
    options |= {"privacy": privacy, "profile": ["relapse"]}
    return run_trial(tables, 3, options, n_jobs=ALLOWANCE, n_versions=1, n_repeats=n_repeats)


@pytest.mark.slow
def test_outcomes_give_away_no_row_and_no_time_and_little_of_an_event():
    exact, blurred = with_outcomes("exact", 5.0, 4), with_outcomes("blurred", 5.0, 30)
    print(exact, blurred, sep="\n")
    assert exact.moved_told == exact.removed_told == 1 and exact.findings["event times"].n_rebuilt >= 3
    assert not any(finding.n_rebuilt for finding in blurred.findings.values())
    assert blurred.findings["event times"].n_targeted == 30
    assert min(blurred.n_trials["moved_told"], blurred.n_trials["removed_told"]) >= 200
    assert 0.55 < blurred.moved_told <= 0.70 and 0.55 < blurred.removed_told <= 0.70


@pytest.mark.slow
def test_it_finds_the_hole_if_the_fine_noise_is_cut(monkeypatch):
    monkeypatch.setattr("skmeans_node.privacy.blurred.FINE_NOISE", 0.2)
    found = with_outcomes("blurred", 5.0, 5)
    assert found.removed_told > 0.9 and found.findings["event times"].n_rebuilt > 0


@pytest.mark.slow
def test_the_command_attacks_the_outcomes_where_a_level_has_them(tmp_path):
    study(450, 3, 0, hazard=0.2).drop(columns=["site", "group"]).to_csv(tmp_path / "rows.csv", index=False)
    asked = "-k", 3, "--columns", "x,y,age", "--survival", "time,died", "--outcome", "relapse", "--repeats", 10
    shown = skmeans("leak-test", tmp_path / "rows.csv", *asked, "--jobs", 2, "--epsilon", 20).stdout
    assert re.search(
        r"time of an event.* ([1-9]\d*) of 10 rows rebuilt.* 0 of 10 rows rebuilt.* opens no outcomes", shown
    )
    assert re.search(r"row that left the table +right in 100% of 20 trials +right in [5-8]\d% of 20 trials", shown)


def test_it_finds_the_hole_if_equal_sets_of_rows_get_equal_noise(monkeypatch):
    monkeypatch.setattr("skmeans_node.node.rows.parse_where", lambda where: [])
    assert trial(dealt(blobs(300), 3), 2, "blurred", 6).filter_told == 1


def test_luck_is_scored_on_the_cells_that_the_row_has():
    """One cell is far easier to hit by chance than a whole row."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3_000, 6))
    rows[1_000::2, 1:] = np.nan
    tables = list(map(as_table, np.split(rows, 3)))
    scoring = _Scoring(simulate(tables, 1, privacy="exact").model, tables, seed=0)
    guesses = list(enumerate(rng.normal(size=(2_000, 6))))
    of_one_cell, of_whole_rows = scoring.judge(guesses[::2]), scoring.judge(guesses[1::2])
    assert of_one_cell.n_rebuilt > 40
    assert of_one_cell.n_by_luck == pytest.approx(of_one_cell.n_rebuilt, rel=0.3)
    assert of_whole_rows.n_by_luck < 1


def test_the_command_prints_a_line_for_each_attack(tmp_path):
    shown = skmeans(
        "leak-test", write_csv(tmp_path / "rows.csv", blobs(240, d=8, spread=1)), "-k", 3, "--jobs", 2, "--epsilon", 20
    ).stdout
    assert re.search(r"Compare one round with the next +(\d+) of \1 rows rebuilt.* 0 of \d+ rows rebuilt", shown)
    assert re.search(r"Compare two versions .* 3 of 3 rows rebuilt.* 0 of 3 rows rebuilt", shown)
    assert "dp, ε=20 a job" in shown.splitlines()[0]
    assert re.search(r"Cost in accuracy.* \+0.0% +[+-]\d", shown)

"""What counts as extreme is decided on the pooled rows, and a column's totals need enough sites."""

import json

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.privacy.fences import FenceSearch
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.datasets import as_arrow
from tests.support import blobs, dealt

ROWS = np.random.default_rng(0).normal([10, -5], [1, 3], (600, 2))


def with_value(rows, column, value):
    rows = rows.copy()
    rows[300, column] = value
    return dealt(rows, 3)


def published(ending):
    return np.array([ending.model.mean, ending.model.std, *np.sort(ending.centers, axis=0)])


def search(values):
    """With exact counts and no other feature. Returns the fences and the furthest threshold asked."""
    ordinary = np.clip(values, *np.sort(values)[[29, -30]])
    found, furthest = FenceSearch(ordinary.mean(keepdims=True), ordinary.var(keepdims=True), np.array([False]), 5.2), 0
    while found.asked.any():
        low, high = found.thresholds
        furthest = max(furthest, np.nan_to_num(high[0], posinf=0))
        found.absorb(np.array([[(values < low).sum()], [(values > high).sum()]]))
    return found.fences().low[0], found.fences().high[0], furthest


def test_nothing_beyond_the_last_publishable_tail_is_asked():
    values = np.random.default_rng(0).normal(size=600)
    assert search(np.append(values, 1e3)) == search(np.append(values, 1e9))
    assert search(np.append(values, [1e3] * 5))[1] < 20
    assert 1e3 < search(np.append(values, [1e3] * 6))[1] < 16e3


@pytest.mark.parametrize("size", [1e-7, 1, 1e9])
def test_the_rows_that_differ_set_a_sparse_columns_scale(size):
    low, high, furthest = search(np.concatenate([np.zeros(600), np.full(12, size), [1e4 * size]]))
    assert (low, size < high <= 16 * size, furthest <= max(4 * size, 0.5)) == (0, True, True)


def test_one_far_row_changes_no_published_number_with_its_size():
    near, far = (simulate(with_value(ROWS, 0, value), 1) for value in (1_010, 1e12))
    assert published(far) == pytest.approx(published(near), rel=0.1)
    assert far.model.std[0] < 1.5
    assert max(np.abs(line["sums"]).max(initial=0) for line in far.transcript) < 1e4


def test_a_fenced_row_is_labelled_truly_and_only_its_steward_is_told():
    sites = with_value(ROWS, 0, 1e6)
    ending = simulate(sites, 2)
    assert ending.site_labels["p2"]["distance"][100].as_py() > 1e5
    assert [len(record.warnings) for record in ending.records.values()] == [0, 1, 0]
    assert "'c1': 1 value(s) lie far beyond" in ending.records["p2"].warnings[0].text
    with Simulation(sites, settings={"fence_extremes": False}) as unfenced:
        assert unfenced.run(1).model.std[0] > 1e4


@pytest.mark.parametrize("seed", range(4))
def test_one_value_in_a_column_of_zeros_is_not_published(seed):
    ending = simulate(with_value(np.column_stack([ROWS, np.zeros(600)]), 2, 987_654), 3, noise_seed=seed)
    assert not published(ending)[:, 2].any()
    assert not any(np.any(np.abs(np.array(line["sums"])[..., 2:]) > 1e-6) for line in ending.transcript)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_claims_are_kept_and_no_centre_is_negative(seed):
    rng = np.random.default_rng(seed)
    claims = np.where(np.arange(600) % 25 == 0, rng.uniform(5_000, 9_000, 600), 0)  # eight at each site
    ending = simulate(dealt(np.column_stack([ROWS, claims]), 3), 4, noise_seed=seed)
    assert ending.model.std[2] == pytest.approx(claims.std(), rel=0.1)
    assert ending.centers[:, 2].min() >= 0
    assert ending.centers[:, 2].max() == pytest.approx(7_000, rel=0.2)


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize(("n_filling", "is_used"), [(1, False), (2, False), (3, True)])
def test_a_column_needs_min_sites_that_fill_it(privacy, n_filling, is_used):
    sites = dealt(blobs(500, d=3) + np.array([0, 0, 4_900]), 5)
    for rows in sites[n_filling:]:
        rows[:, 2] = np.nan
    settings = [{"privacy": [privacy], "min_sites": 3 if at == 4 else 2} for at in range(5)]
    with Simulation(sites, settings=settings) as simulation:
        ending, named = (simulation.run(2, privacy=privacy, columns=columns) for columns in (None, ["c1", "c3"]))
    assert ("c3" in ending.model.columns) == is_used == (named.failure is None)
    if not is_used:
        assert "fewer than 3 sites have values in it" in ending.model.left_out["c3"]
        assert "'c3' cannot be used: fewer than 3 sites" in named.failure.message
        assert "c3" not in json.dumps(ending.transcript[1:])


def test_a_column_of_text_at_one_site_is_left_out_only_if_no_other_has_numbers_in_it():
    def sites(others):
        notes = [["seen"] * 100, others, others]
        frames = (
            as_arrow(part).append_column("note", [note]) for part, note in zip(dealt(blobs(300), 3), notes, strict=True)
        )
        return [table_from_frame(frame, TableSource()) for frame in frames]

    assert "holds text" in simulate(sites([np.nan] * 100), 2).model.left_out["note"]
    assert simulate(sites(np.linspace(0, 1, 100).tolist()), 2).failure.site == "p1"

"""What sealed jobs compute, through the simulator's real nodes."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import calinski_harabasz_score

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.methods.sealed import matching
from skmeans_node.methods.sealed import rows as shared_rows
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import Table
from tests.datasets import hospitals
from tests.faults import differences, run_with_faults
from tests.methods.sealed.helpers import as_init, cut, integer_lloyd, labels_by_id, names_of, nearest
from tests.predicting import predicted_clusters
from tests.support import SHARED_DATA, blobs, dealt, needs_shared_data

SPLITS = ["rows", "columns", "cells"]
EXACT = {"mode": "sealed", "privacy": "exact", "sizes": True}
FIRST_RELEASE = (
    [
        [6.322580795993494, 4.258064521201133],
        [16.468750158468357, 14.40625018163622],
        [22.999999997605826, 4.333333338300287],
    ],
    [31, 32, 27],
)


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
@settings(max_examples=8, deadline=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**32),
    k=st.integers(1, 6),
    n_sites=st.integers(2, 4),
    has_ties=st.booleans(),
    scale=st.sampled_from(["standard", "none"]),
    fill=st.sampled_from(["none", "mean"]),
    gaps=st.sampled_from([0, 0.02, 0.3]),
    dealer=st.booleans(),
)
def test_exact_equals_integer_lloyd_bit_for_bit(split, seed, k, n_sites, has_ties, scale, fill, gaps, dealer):
    rng = np.random.default_rng(seed)
    rows = blobs(int(rng.integers(40, 70)), d=int(rng.integers(4, 7)), seed=seed)
    rows = np.round(rows / 8) if has_ties else rows * 10.0 ** rng.integers(-3, 4, rows.shape[1]) + 1e3
    init = rows[rng.integers(len(rows), size=k)]  # equal centres leave a cluster empty
    rows[rng.random(rows.shape) < gaps] = np.nan
    rows[-3:] = np.nan if gaps > 0.1 else rows[-3:]
    tables = cut(rows, split, n_sites, rng)
    options = {"split": split, "scale": scale, "fill": fill, "roles": None if dealer else ["p2", "p1"]}
    ending = simulate(tables, init=as_init(init), max_iter=2, **options, **EXACT)

    model = ending.model
    assert model.columns == names_of(rows)
    np.testing.assert_allclose([model.mean, model.std], [np.nanmean(rows, 0), np.nanstd(rows, 0)], 1e-9, 1e-12)
    centers, sizes, labels = integer_lloyd(rows, init, model)
    assert model.centers == centers.tolist()
    assert (model.sizes, model.n_rows) == (sizes, sum(sizes))
    if split != "rows":
        expected = {f"row {at}": label for at, label in enumerate(labels)}
        for site in model.data_sites:
            own = labels_by_id(ending, site)
            assert own == {name: expected.get(name) for name in own}


def test_chunks_batches_roles_and_relays_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr(shared_rows, "CHUNK_VALUES", 200)
    monkeypatch.setattr(matching, "BATCH_IDS", 16)
    rows = blobs(120, d=5)
    tables = cut(rows, "cells", 5, np.random.default_rng(0))
    with Simulation([None, *tables], dial_out=["p3", "p5"]) as simulation:
        ending = simulation.run(init=as_init(rows[:3]), split="cells", roles=["p5", "p3", "p6"], max_iter=2, **EXACT)
    centers, _, labels = integer_lloyd(rows, rows[:3], ending.model)
    assert ending.model.centers == centers.tolist()
    assert (ending.model.sealed.holders, ending.model.sealed.dealer) == (["p5", "p3"], "p6")
    assert all(labels[int(name[4:])] == label for name, label in labels_by_id(ending, "p2").items())


@pytest.mark.parametrize("split", SPLITS)
def test_it_agrees_with_scikit_learn_on_the_wines(split):
    rows = load_wine().data
    mean, std, init = rows.mean(axis=0), rows.std(axis=0), rows[[0, 70, 140]]
    theirs = KMeans(3, init=(init - mean) / std, tol=0).fit((rows - mean) / std)
    tables = cut(rows, split, 3, np.random.default_rng(1))
    ending = simulate(tables, init=as_init(init), split=split, max_iter=theirs.n_iter_, **EXACT)
    assert np.abs((ending.centers - mean) / std - theirs.cluster_centers_).max() < 1e-4


def test_the_default_job_finds_the_clusters_and_opens_nothing_else():
    rows = blobs(600, k=5, d=3, seed=3)
    ending = simulate(dealt(rows, 3), 5, mode="sealed", scale="none", max_iter=2)
    model = ending.model
    inertia = np.square(rows - ending.centers[nearest(rows, ending.centers)]).sum()
    assert inertia < 1.02 * KMeans(5, n_init=10, random_state=0).fit(rows).inertia_
    assert (model.sizes, model.inertia, model.converged, model.history, model.scores) == (None, None, True, [], [])
    assert model.centers == sorted(model.centers)
    assert {line["phase"] for line in ending.transcript} == {"filled", "rough", "tails", "moments", "other values"}
    predicted = predicted_clusters(model, Table.from_array(rows, names_of(rows)))
    assert np.array_equal(ending.labels, predicted)


@needs_shared_data
def test_the_start_finds_all_fifteen_clusters_of_s1():
    rows = np.loadtxt(Path(SHARED_DATA, "benchmarks", "s1.csv.gz"), delimiter=",", skiprows=1, usecols=(0, 1))[::3]
    centers = simulate(dealt(rows, 3), 15, mode="sealed", scale="none", max_iter=2).centers
    inertia = np.square(rows - centers[nearest(rows, centers)]).sum()
    assert inertia < 1.05 * KMeans(15, n_init=10, random_state=0).fit(rows).inertia_


def test_categories_gaps_and_chosen_columns_match_the_ring():
    rng = np.random.default_rng(0)
    ids, kinds = [f"n{at}" for at in range(60)], rng.choice(["a", "b", "c", ""], 60).tolist()
    left = {"id": ids, "kind": kinds, "note": ["text"] * 60}
    right = {"id": ids, "x": rng.normal(size=60), "y": rng.normal(size=60), "unused": rng.normal(size=60)}
    source = TableSource(id="id", categories={"kind": ["a", "b", "c"]})
    init = {"x": [-1.0, 1.0], "y": [0.0, 0.5], "kind=a": [1.0, 0.0], "kind=b": [0.0, 1.0], "kind=c": [0.0, 0.0]}
    options = {"init": init, "columns": ["y", "kind", "x"], "privacy": "exact", "max_iter": 10, "tol": 0}

    halves = [{name: cells[at::2] for name, cells in (left | right).items()} for at in (0, 1)]
    ring = simulate([table_from_frame(half, source) for half in halves], **options).model
    tables = [table_from_frame(left, source), table_from_frame(right, TableSource(id="id")), None]
    sealed = simulate(tables, split="columns", sizes=True, **options).model
    assert ring.converged
    for name in ("columns", "mean", "scale", "imputed", "sizes"):
        assert getattr(sealed, name) == getattr(ring, name)
    np.testing.assert_allclose(sealed.centers, ring.centers, atol=1e-5)


def test_more_clusters_than_distinct_rows_publishes_only_those_with_rows():
    rows = np.tile([[0.0, 7.0], [4.0, 7.0]], (15, 1))
    model = simulate(dealt(rows, 3), 3, max_iter=1, starts=1, scale="standard", **EXACT).model
    assert (model.centers, model.sizes) == ([[0.0, 7.0], [4.0, 7.0]], [15, 15])
    assert "only 2 of the 3 clusters" in model.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_crashes_and_cut_links_do_not_change_the_result(seed):
    rows = blobs(60, d=4)
    tables = cut(rows, "columns", 2, np.random.default_rng(0))
    options = {"split": "columns", "init": as_init(rows[:2]), "max_iter": 2}
    with Simulation(tables, seed=seed) as simulation:
        ending = run_with_faults(simulation, 3, 2, **options)
        audit = simulation.nodes["p1"].site.store.db.execute("SELECT entry FROM audit").fetchall()
    assert sum('"roles"' in entry for (entry,) in audit) > 1, "no attempt was interrupted"
    assert sum('"charged"' in entry for (entry,) in audit) == 1
    assert differences(ending, simulate(tables, **options)) == []


def test_the_secret_start_gives_the_bits_of_the_first_release():
    rows = np.column_stack([np.arange(90) * 7 % 31, np.arange(90) ** 2 % 17]).astype(float)
    model = simulate(dealt(rows, 3), 3, max_iter=2, starts=3, **EXACT).model
    assert (model.centers, model.sizes) == FIRST_RELEASE


@pytest.mark.parametrize(("max_iter", "converged"), [(1, False), (12, True)])
def test_the_job_says_whether_it_converged(max_iter, converged):
    rows = blobs(150, spread=2.0)
    model = simulate(dealt(rows, 3), init=as_init(rows[:3] + 1), max_iter=max_iter, tol=0, **EXACT).model
    assert model.converged is converged
    assert any("raise --max-iter" in note for note in model.notes) is not converged


def test_the_inertia_is_opened_on_request():
    rows = blobs(300, d=3)
    rows[::4, 1] = np.nan
    with Simulation(dealt(rows, 3)) as simulation:
        exact, blurred = (
            simulation.run(3, mode="sealed", inertia=True, privacy=level) for level in ("exact", "blurred")
        )
    for ending in (exact, blurred):
        true = np.nansum(np.square((rows - exact.centers[exact.labels]) / ending.model.scale))
        assert abs(ending.model.inertia - true) < 4 * (ending.model.inertia_noise or 1e-5)
    assert exact.model.inertia_noise is None and 0 < blurred.model.inertia_noise < 0.02 * blurred.model.inertia


def test_a_range_of_k_opens_every_score_and_one_model(monkeypatch):
    shapes, publish = [], Sharing.publish
    monkeypatch.setattr(
        Sharing, "publish", lambda sharing, shares: shapes.append(shares.shape) or publish(sharing, shares)
    )
    rows = np.repeat([[0, 0], [9, 0], [0, 9], [9, 9]], 50, axis=0) + np.random.default_rng(0).normal(size=(200, 2))
    ending = simulate([rows[at::3] for at in range(3)], "2..6", max_iter=3, **EXACT)
    (model,) = ending.models
    assert (model.k, model.recommended_k, model.sizes) == (4, 4, [50] * 4)
    assert [score.k for score in model.scores] == [2, 3, 4, 5, 6]
    pooled = np.concatenate([rows[at::3] for at in range(3)]) / model.scale
    assert model.scores[2].calinski_harabasz == pytest.approx(calinski_harabasz_score(pooled, ending.labels), 1e-4)
    assert set(shapes) == {(2,), (5, 2), (4 * 4 + 1,)}  # the gaps, the scores, and the chosen clusters
    assert simulate([rows[at::3] for at in range(3)], "2..6", mode="sealed", max_iter=3).model.k == 4


@pytest.mark.slow
@needs_shared_data
def test_the_hospitals_take_at_most_500_exchanges():
    model = simulate(hospitals(), 4, mode="sealed").model
    assert len(model.centers) == 4 and model.n_rounds <= 500

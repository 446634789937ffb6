"""Private jobs from end to end, in the simulator."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest

from skmeans_node.analyses.registry import budget_shares
from skmeans_node.content.view import ModelView
from skmeans_node.lab.simulator.simulation import Simulation, as_table
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.node.settings.config import Dataset
from skmeans_node.privacy import accounting
from skmeans_node.report.html import render_report
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.methods.dp.cases import case_of
from tests.methods.dp.helpers import CENTERS, DP, SETTINGS, SITES, budget, clustered, furthest_miss
from tests.predicting import predicted_clusters
from tests.support import needs_shared_data


def run(sites=SITES, k=3, settings=SETTINGS, route="ring", **options):
    with Simulation(sites, settings=settings, route=route) as simulation:
        return simulation.run(k, **DP | options)


@pytest.mark.parametrize(("scale", "route"), [("standard", "ring"), ("none", "star")])
def test_every_site_gets_the_same_model_near_the_truth_and_its_own_labels(scale, route):
    sites = [*SITES[:2], np.vstack([SITES[2], [[1e90, -1e90], [np.nan, np.nan]]])]
    ending = run(sites, scale=scale, route=route)
    model = ending.model
    assert furthest_miss(model.centers) < 0.5
    assert model.sizes == pytest.approx([6_000] * 3, abs=700)
    assert (sum(model.sizes), model.recommended_k, model.unknown) == (model.n_rows, 3, None)
    assert model.inertia_noise == model.guarantee.inertia_noise > 0
    assert all(models == [model] for models in ending.site_models.values())
    expected = predicted_clusters(model, as_table(np.concatenate(sites)))
    assert np.array_equal(ending.labels, expected)

    lines = json.loads(json.dumps(ending.transcript, allow_nan=False))
    lines = [line for line in lines if line["phase"] in ("moments", "distances", "init", "lloyd")]
    for_clusters = budget_shares(make_spec("data", 3, DP))["the scales and the clusters"] / 100
    assert sum(line["budget_share"] for line in lines) == pytest.approx(for_clusters)
    assert sorted(lines[-1]["centers"]) == sorted(model.centers)
    assert furthest_miss(np.array(lines[-2]["sums"]) / np.array(lines[-2]["counts"])[:, None]) < 0.5
    report = render_report(model)
    assert "epsilon 1 and delta 1e-06" in report
    assert "c1 -20 to 20" in report


def test_all_that_peers_see_follows_from_the_noised_vectors_alone(monkeypatch):
    """With the same noised vectors, a site of three odd rows cannot be told from one of thousands."""
    drawn, noised = [], accounting.noised

    def seen(second_site):
        with Simulation([SITES[0], second_site, SITES[2]], settings=SETTINGS, record=True) as simulation:
            ending = simulation.run(3, **DP)
            warnings = [record.warnings for record in ending.records.values()]
            return ending.models, ending.rounds, warnings, simulation.wires.n_frames, budget(simulation)

    monkeypatch.setattr(accounting, "noised", lambda *given: drawn.append(noised(*given)) or drawn[-1])
    first = seen(SITES[1])
    monkeypatch.setattr(accounting, "noised", lambda *_: drawn.pop(0))
    assert seen(np.array([[1.0, np.nan], [2.0, np.nan], [1e50, np.nan]])) == first
    assert not drawn


def test_a_column_that_counts_the_rows_or_is_empty_is_used_because_it_is_declared():
    frame = {"n": np.arange(1, 3_001), "x": SITES[0][:3_000, 0], "gap": pa.nulls(3_000, pa.float64())}
    table = table_from_frame(pa.table(frame | {"word": ["a"] * 3_000}), TableSource())
    assert table.columns[0].is_row_number
    bounds = {"n": [0, 3_000], "x": [-20, 20], "gap": [0, 1]}
    model = run([table] * 3, settings=SETTINGS | {"bounds": bounds}, epsilon=5.0).model
    assert model.columns == ["n", "x", "gap"]
    assert model.left_out == {"word": "no bounds or categories are declared for it"}


def test_categories_in_any_order_and_missing_cells():
    def table(seed, levels):
        rng = np.random.default_rng(seed)
        is_b = rng.random(6_000) < 0.4
        x = pa.array(np.where(is_b, 8.0, -8.0) + rng.normal(size=6_000), mask=rng.random(6_000) < 0.1)
        kind = pa.array(np.where(is_b, "b", "a"), mask=rng.random(6_000) < 0.2)
        return table_from_frame(pa.table({"x": x, "kind": kind}), TableSource(categories={"kind": levels}))

    tables = [table(0, ["a", "b", "c"]), table(1, ["c", "b", "a"]), table(2, ["b", "a", "c"])]
    model = run(tables, 2, epsilon=4.0).model
    assert model.columns == ["x", "kind=a", "kind=b", "kind=c"]
    assert model.imputed == pytest.approx([1_440, 3_240], abs=250)  # 360 rows lack both, and take no part
    assert model.mean[1:] == pytest.approx([0.6, 0.4, 0], abs=0.03)
    assert np.array(model.centers)[:, 1:].sum(axis=1) == pytest.approx(1)
    assert model.centers[0][0] < -6 < 6 < model.centers[1][0]
    assert model.centers[0][1] > 0.8 < model.centers[1][2]


def test_a_range_of_k_is_scored_within_the_one_budget():
    with Simulation(SITES, settings=SETTINGS) as simulation:
        model = simulation.run("2..6", **DP | {"epsilon": 4.0}).model
        assert (model.k, [score.k for score in model.scores]) == (3, [2, 3, 4, 5, 6])
        assert budget(simulation)["spent"] == 4


def test_given_centres_keep_their_order_even_from_outside_the_bounds():
    start = pa.table({"c1": [-1e6, 8.0, 1.0], "c2": [-12.0, -7.0, 8.0]})
    assert run(k=None, init=start).centers == pytest.approx(CENTERS, abs=0.7)


def test_bounds_ten_times_too_wide_are_closed_in_on():
    model = run(settings=SETTINGS | {"bounds": {"*": [-100, 300]}}, epsilon=4.0).model
    assert furthest_miss(model.centers) < 0.5


@pytest.mark.parametrize(
    ("n_rows", "k", "epsilon", "advice"), [(3_000, 900, 1.0, "k of at most"), (20, 3, 0.1, "--epsilon")]
)
def test_a_job_that_noise_would_swamp_stops_with_most_of_its_budget_unspent(n_rows, k, epsilon, advice):
    with Simulation([clustered(n_rows)] * 3, settings=SETTINGS) as simulation:
        failure = simulation.run(k, **DP | {"epsilon": epsilon}).failure
        assert "would swamp" in failure.message
        assert advice in failure.message
        assert 0 < budget(simulation)["spent"] < epsilon / 2


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        ({"bounds": {}}, {}, "p2 refused the job: privacy dp needs declared bounds, and 'c1' has none"),
        ({"bounds": {"c1": [-20, 20]}}, {}, "p2 declares no bounds for 'c2', and another site does"),
        ({"bounds": {"c1": [-20, 20]}}, {"columns": ["c2"]}, "'c2' has none"),
        ({"bounds": {"*": [-20, 20], "C2": [0, 1]}}, {}, "p2 and p1 declare different bounds for 'c2'"),
        ({"bounds": {"*": [-20, 20], "c9": [0, 1]}}, {}, "bounds for 'c9', which is not one of its columns"),
        ({}, {"columns": ["c9"]}, "does not offer the column 'c9'"),
        ({"epsilon_budget": None}, {}, "its steward has set no privacy budget"),
        ({"epsilon_budget": 0.9}, {}, "would overdraw the privacy budget"),
        ({"privacy": ["blurred"]}, {}, "privacy dp is not allowed"),
        ({"dask": "tcp://127.0.0.1:1"}, {}, "held on a Dask cluster"),
    ],
)
def test_a_job_that_the_declarations_do_not_cover_costs_no_site_anything(second, options, cause):
    with Simulation(SITES, settings=[SETTINGS, SETTINGS | second, SETTINGS]) as simulation:
        assert cause in simulation.run(3, **DP | options).failure.message
        assert budget(simulation, "p1")["spent"] == budget(simulation, "p3")["spent"] == 0


def test_bounds_too_wide_to_close_in_on_stop_the_job_with_most_of_its_budget_unspent():
    """A spread can seem to show by chance, and then the job goes on, so this takes the best of five."""
    with Simulation(SITES, settings=SETTINGS | {"bounds": {"c1": [-1e30, 1e30], "c2": [-20, 20]}}) as simulation:
        failure = next(filter(None, (simulation.run(3, scale="none", **DP).failure for _ in range(5))))
        assert "no spread shows in 'c1'. The job stopped after " in failure.message


def test_peers_do_not_hear_what_is_wrong_with_a_cell():
    ending = run([SITES[0], np.vstack([SITES[1], [[np.inf, 0]]]), SITES[2]])
    assert ending.failure.message == "p2: its table cannot be read"
    assert "row 6001" in ending.records["p2"].detail


def test_a_node_without_opendp_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp", None)
    accounting.library.cache_clear()
    assert "pip install '.[dp]'" in run(epsilon=1.2345).failure.message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"privacy": "dp"}, "needs --epsilon"),
        ({"epsilon": 1.0}, "go with --privacy dp"),
        (DP | {"epsilon": 0}, "epsilon: "),
        (DP | {"epsilon": float("nan")}, "epsilon: "),
        (DP | {"delta": 0.5}, "delta: "),
    ],
)
def test_options_that_make_no_guarantee_are_refused(options, cause):
    with pytest.raises(SkmeansError, match=cause):
        make_spec("data", 3, options)


@pytest.mark.parametrize("pair", [[1, 1], [2, 1], [0, float("inf")], [float("nan"), 1], [1e20, 1e20 + 1e5], [1]])
def test_bounds_must_be_a_range(pair):
    with pytest.raises(ValueError, match="bounds"):
        Dataset.model_validate({"path": "x", "bounds": {"age": pair}})


@needs_shared_data
def test_pendigits_is_within_a_tenth_of_scikit_learn_at_epsilon_one():
    assert np.median(case_of("pendigits").ours(1.0, runs=3)) < 1.10 * 4.93015e7


def test_the_report_claims_no_more_than_the_noise_lets_it_know():
    model = run().model
    misread = model.model_copy(update={"mean": [19.0, 19.0]})
    assert [float(trait.overall) for trait in ModelView(misread, disclosure_of(misread)).traits] == pytest.approx(
        CENTERS.mean(axis=0), abs=1
    )
    assert "None that show through the noise" in render_report(model.model_copy(update={"imputed": [0, 0]}))

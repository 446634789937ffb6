import json
import math

import numpy as np
import pytest
from sklearn.cluster import KMeans

from skmeans_node.api.fitted import FittedModel
from skmeans_node.features import portable
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.report.html import render_report
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from tests.datasets import as_arrow
from tests.report.pages import text_of


def skewed(n_rows=600, seed=0):
    """A log-normal column, a count, and a direction whose two groups lie around north and south."""
    rng = np.random.default_rng(seed)
    group = np.arange(n_rows) % 2
    columns = [np.exp(rng.normal(3 * group, 0.5)), rng.poisson(1 + 6 * group), rng.normal(180 * group, 25) % 360]
    return np.column_stack(columns).astype(float)


def by_hand(rows):
    turn = np.radians(rows[:, 2])
    return np.column_stack([np.log(rows[:, 0]), np.log1p(rows[:, 1]), np.sin(turn), np.cos(turn)])


ALL = {"c1": "log", "c2": "log1p", "c3": "cycle:360"}


def test_the_portable_functions_are_as_accurate_as_numpys():
    rng = np.random.default_rng(0)
    wide, small, turns = (
        10.0 ** rng.uniform(-100, 100, 9_999),
        rng.uniform(-1, 1, 9_999) ** 15,
        rng.uniform(-1, 1, 9_999),
    )
    np.testing.assert_allclose(portable.log(wide), np.log(wide), rtol=1e-15)
    np.testing.assert_allclose(portable.log1p(small), np.log1p(small), rtol=2e-15)
    np.testing.assert_allclose(portable.exp(np.log(wide)), np.exp(np.log(wide)), rtol=1e-15)
    np.testing.assert_allclose(portable.expm1(small), np.expm1(small), rtol=2e-15)
    sine, cosine = portable.sine_and_cosine(turns)
    np.testing.assert_allclose([sine, cosine], [np.sin(turns * math.tau), np.cos(turns * math.tau)], atol=2e-15)
    back, length = portable.turns_and_length(0.3 * sine, 0.3 * cosine)
    np.testing.assert_allclose([back, length], [turns % 1, np.full(len(turns), 0.3)], atol=1e-14)


def test_a_job_equals_k_means_on_the_transformed_rows_and_shows_its_centres_in_the_datas_units():
    rows = skewed()
    init = as_arrow(np.array([[2.0, 1.0, 10.0], [9.0, 5.0, 170.0]]))
    ending = simulate(np.array_split(rows, 3), privacy="exact", transform=ALL, weight={"c2": 3}, init=init, tol=0)
    features = by_hand(rows)
    scale = features.std(axis=0)
    scale[1], scale[2:] = scale[1] / math.sqrt(3), math.hypot(*scale[2:])
    start = by_hand(np.array([[2.0, 1.0, 10.0], [9.0, 5.0, 170.0]]))
    reference = KMeans(2, init=start / scale, n_init=1, tol=0).fit(features / scale)

    model = ending.model
    assert (ending.labels == reference.labels_).all()
    assert model.inertia == pytest.approx(reference.inertia_)
    assert model.columns == ["c1", "c2", "c3", "c3 (concentration)"]
    for cluster, center in enumerate(model.centers):
        log, log1p, sine, cosine = features[reference.labels_ == cluster].mean(axis=0)
        direction = math.degrees(math.atan2(sine, cosine)) % 360
        assert center == pytest.approx([math.exp(log), math.expm1(log1p), direction, math.hypot(sine, cosine)])

    written = json.loads(model.to_json())
    squares = np.square((features[:, None] - written["transformed_centers"]) / written["scale"]).sum(axis=2)
    assert (squares.argmin(axis=1) == ending.labels).all()
    predicted = FittedModel(model, reading={}).predict_table(rows)
    assert predicted["cluster"].to_pylist() == ending.labels.tolist()
    assert predicted["distance"].to_pylist()[:200] == ending.site_labels["p1"]["distance"].to_pylist()

    page = text_of(render_report(model))
    assert "c1 as its logarithm, c2 as log(1 + x), c3 as a cycle of 360" in page
    assert f"c3 around {model.centers[1][2]:.0f}" in page


def test_with_gaps_predict_gives_the_jobs_own_distances():
    rows = skewed()
    rows[np.random.default_rng(1).random(rows.shape) < 0.2] = np.nan
    ending = simulate(np.array_split(rows, 3), 2, transform=ALL)
    predicted = FittedModel(ending.model, reading={}).predict_table(rows[:200])
    assert predicted["distance"].to_pylist() == ending.site_labels["p1"]["distance"].to_pylist()


def test_a_weight_of_two_is_the_column_given_twice():
    rows = np.random.default_rng(0).normal(size=(300, 2))
    twice, options = rows[:, [0, 1, 1]], {"privacy": "exact", "tol": 0}
    weighted = simulate(np.array_split(rows, 3), init=as_arrow(rows[:3]), weight=["c2=2"], **options)
    doubled = simulate(np.array_split(twice, 3), init=as_arrow(twice[:3]), **options)
    assert (weighted.labels == doubled.labels).all()
    assert weighted.model.inertia == pytest.approx(doubled.model.inertia)


@pytest.mark.parametrize(("privacy", "percentiles_off"), [("exact", 1), ("blurred", 2)])
def test_clip_and_robust_scales_follow_the_pooled_quantiles(privacy, percentiles_off):
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.sort(rng.standard_t(2, 3_000)), rng.lognormal(size=3_000), rng.random(3_000) < 0.1])
    transform = ["c1=clip:5,95", "c2=clip:0,90", "c2=log"]
    ending = simulate(np.array_split(rows, 3), 3, privacy=privacy, transform=transform, scale="robust")
    first, second, _ = (column.transform for column in ending.model.inputs)

    shares = [(rows[:, 0] < first.low).mean(), (rows[:, 0] < first.high).mean(), (rows[:, 1] < second.high).mean()]
    assert shares == pytest.approx([0.05, 0.95, 0.9], abs=percentiles_off / 100)
    assert second.low is None
    ranges = [np.subtract(*np.percentile(each, [75, 25])) / 1.349 for each in (rows[:, 0], np.log(rows[:, 1]))]
    assert ending.model.scale == pytest.approx([*ranges, rows[:, 2].std()], rel=0.08)
    fitted, far, at_limits = FittedModel(ending.model, reading={}), [[1e9, 1e9, 0]], [[first.high, second.high, 0]]
    assert (fitted.transform(far) == fitted.transform(at_limits)).all()
    assert (fitted.predict(rows) == ending.labels).all()


def test_a_logarithm_of_zero_suggests_log1p_and_costs_no_allowance():
    with Simulation(np.array_split(skewed(), 3)) as simulation:
        failure = simulation.run(2, transform={"c2": "log"}).failure
        assert "zero has no logarithm; use --transform c2=log1p" in failure.message
        assert all(jobs_used(jobs.site.store, "data") == 0 for jobs in simulation.nodes.values())
        model = simulation.run(2, transform={"c2": "log"}, where="c2 > 0").model
        assert jobs_used(simulation.nodes["p1"].site.store, model.dataset) == 3  # with its filter
    with pytest.raises(SkmeansError, match=r"row \d+: column 'c2' .* log takes only numbers above 0"):
        FittedModel(model, reading={}).predict(skewed())


def test_whether_a_transform_fails_does_not_depend_on_the_rows_that_a_filter_picks():
    rows = skewed()
    assert (rows[rows[:, 0] > 30, 1] > 0).all()
    assert "log1p" in simulate(np.array_split(rows, 3), 2, transform={"c2": "log"}, where="c1 > 30").failure.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": {"c9": "log"}}, "--transform names 'c9', which is not among"),
        ({"weight": {"c1": 2}, "columns": ["c2"]}, "--weight names 'c1', which is not among"),
        ({"transform": ["c1=log", "C1=sqrt"]}, "takes one weight, and one transform"),
        ({"transform": {"c1": "log"}, "init": as_arrow(np.eye(3)[:2])}, "--init is in the data's units"),
    ],
)
def test_options_that_do_not_fit_the_columns(options, message):
    assert message in simulate(np.array_split(skewed(), 3), 2, **options).failure.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": ["log"]}, "names no column"),
        ({"transform": {"a": "exp"}}, "names no transform; use log, log1p"),
        ({"transform": {"a": "clip:99,1"}}, "a lower and a higher percentile"),
        ({"transform": {"a": "cycle:nan"}}, "one full turn"),
        ({"weight": {"a": 0}}, "to leave a column out, use --columns"),
        ({"transform": {"a": "clip:1,99"}, "privacy": "dp", "epsilon": 1}, "bounds clip already"),
        ({"scale": "robust", "privacy": "dp", "epsilon": 1}, "too much of the budget"),
    ],
)
def test_options_that_cannot_be_read_are_refused_before_the_job(options, message):
    with pytest.raises(SkmeansError, match=message):
        make_spec("data", 2, options)


def test_another_transform_does_not_redraw_the_lasting_noise():
    """A site's table has noise of its own, which every sum over all clusters carries. It must not average away."""
    rows = np.random.default_rng(0).normal(size=(900, 1))
    errors = []
    for noise_seed in range(6):
        with Simulation(np.array_split(rows, 3), noise_seed=noise_seed) as simulation:
            for period in (1e5, 2e5):  # so long that the sine is the column itself
                ending = simulation.run(1, transform={"c1": f"cycle:{period}"})
                line = [line for line in ending.transcript if line["phase"] == "lloyd"][-1]
                errors.append(line["sums"][0][0] * period / math.tau - rows.sum())
    first, second = np.reshape(errors, (-1, 2)).T
    assert np.std(first - second) < 0.7 * np.std(first)


def test_a_private_job_transforms_within_the_declared_bounds_and_no_value_can_stop_it():
    rows = skewed(18_000)
    rows[0, 0] = 0
    bounds = {"c1": [0.1, 200], "c2": [0, 30], "c3": [0, 360]}
    with Simulation(np.array_split(rows, 3), settings=EVERY_CONSENT | {"bounds": bounds}) as simulation:
        ending = simulation.run(2, privacy="dp", epsilon=2, transform=ALL, weight={"c1": 4})
        failure = simulation.run(2, privacy="dp", epsilon=2, transform={"c2": "log"}).failure
    model = ending.model
    low, high = sorted(model.centers)
    assert model.n_rows == pytest.approx(18_000, rel=0.03)
    assert [low[0], high[0], high[2], high[3]] == pytest.approx([1, math.exp(3), 180, 0.91], rel=0.1)
    assert model.scale[0] == pytest.approx(model.std[0] / 2)
    assert model.guarantee.bounds == {"c1": [0.1, 200], "c2": [0, 30]}
    assert (FittedModel(model, reading={}).predict(rows) == ending.labels).all()
    assert "the bounds of 'c2' start at 0: zero has no logarithm" in failure.message

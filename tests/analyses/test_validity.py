import math

import numpy as np
import pytest
from scipy.stats.contingency import association, crosstab
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from skmeans_node.analyses.registry import budget_shares
from skmeans_node.analyses.stability import analysis as stability
from skmeans_node.analyses.stability.sample import RowSample, weights_of
from skmeans_node.analyses.validity.query import ValidityTotals
from skmeans_node.compute import local
from skmeans_node.crypto.randomness import RowDraws
from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.privacy.dp import DpLevel
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables import table
from tests.datasets import as_arrow, benchmark_set, penguins
from tests.faults import crashed_in
from tests.support import blobs, dealt, needs_shared_data

BOUNDED = EVERY_CONSENT | {"bounds": {"*": [-20, 20]}}
CYCLE = {"transform": {"c1": "cycle:360"}}
SHAPES = [(300, 2), (1_000, 5), (3_000, 1), (600, 20), (2_000, 3)]


def three_groups(n_rows, seed=0):
    """The sites hold them in different mixes."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 3)) + 8 * np.eye(3)[rng.integers(3, size=n_rows)]
    return rows[np.argsort(rows[:, 0] + 8 * rng.normal(size=n_rows))]


def references(rows, labels, scale, sites):
    of_rows = np.repeat(np.arange(len(sites)), list(map(len, sites)))
    return silhouette_score(rows / scale, labels, metric="sqeuclidean"), association(crosstab(labels, of_rows).count)


@pytest.mark.parametrize("options", [{}, {"scale": "none", "max_iter": 1}, {"weight": {"c1": 3}, "fill": "mean"}])
def test_under_exact_the_figures_of_every_k_equal_scikit_learns_and_scipys(options):
    rows = three_groups(500) * [1, 10, 0.1]
    rows[7] = 200  # alone in its cluster
    if "fill" in options:
        rows[::9, 1] = np.nan
    sites = np.split(rows, [40, 130, 380])
    models = simulate(sites, "2,3,4,11", privacy="exact", **options).models
    rows = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    for model in models:
        labels = np.square((rows[:, None] - model.centers) / model.scale).sum(axis=2).argmin(axis=1)
        figures = model.validity.silhouette, model.validity.site_association
        assert figures == pytest.approx(references(rows, labels, model.scale, sites), abs=1e-7)
        assert {score.k: score.silhouette for score in models[0].scores}[model.k] == model.validity.silhouette


def test_under_exact_only_the_association_depends_on_how_the_rows_are_split(monkeypatch):
    rows = three_groups(600).round(1)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    first = simulate(dealt(rows, 3), 4, privacy="exact")
    monkeypatch.setattr(table, "_SLICE_CELLS", 99)
    second = simulate(dealt(rows[::-1].copy(), 5), 4, privacy="exact")
    one, other = (next(line for line in each.transcript if line["phase"] == "validity") for each in (first, second))
    assert [name for name in one if one[name] != other[name]] == ["site_chi_squares"]


@pytest.mark.parametrize("n_rows", [900, 60_000])
def test_the_default_is_close_to_them(n_rows):
    sites = dealt(three_groups(n_rows), 3)
    exact, blurred = (simulate(sites, 4, privacy=privacy, starts=1) for privacy in ("exact", "blurred"))
    some = np.random.default_rng(0).permutation(n_rows)[:3_000]
    silhouette = silhouette_score(
        np.vstack(sites)[some] / blurred.model.scale, blurred.labels[some], metric="sqeuclidean"
    )
    assert blurred.model.validity.silhouette == pytest.approx(silhouette, abs=0.02)
    assert blurred.model.validity.site_association == pytest.approx(exact.model.validity.site_association, abs=0.03)


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize("kind", ["normal", "uniform", "lognormal"])
def test_a_single_cloud_has_no_clusters(kind, privacy):
    verdicts = []
    for seed in range(20):
        rows = getattr(np.random.default_rng(seed), kind)(size=SHAPES[seed % 5])
        ending = simulate(dealt(rows, 3), [2, 3, 6, "2..5"][seed % 4], noise_seed=seed, privacy=privacy)
        verdicts.append(ending.model.validity.clustered)
    assert verdicts.count(False) >= 19


@pytest.mark.parametrize(
    ("make", "options"),
    [
        pytest.param(lambda rng: rng.normal(size=(3_000, 2)).round(), {}, id="whole numbers"),
        pytest.param(lambda rng: 10 * rng.normal(13, 1.5, (3_000, 1)).round(), {}, id="tens"),
        pytest.param(lambda rng: (rng.normal(size=(3_000, 1)) / 5).round(1), {}, id="tenths"),
        pytest.param(lambda rng: np.c_[rng.normal(size=3_000), rng.random((3_000, 2)) < 0.3], {}, id="flags"),
        pytest.param(lambda rng: 1.0 * rng.poisson(3, (3_000, 1)), {"transform": {"c1": "log1p"}}, id="counts"),
        pytest.param(lambda rng: 45.0 * rng.integers(8, size=(3_000, 1)), CYCLE, id="wind"),
        pytest.param(lambda rng: rng.uniform(0, 360, (3_000, 2)), CYCLE, id="any direction"),
        pytest.param(lambda rng: rng.normal(0, 70, (3_000, 1)) % 360, CYCLE, id="mostly north"),
        pytest.param(lambda rng: with_gaps(rng.normal(size=(3_000, 4)), rng), {}, id="gaps"),
        pytest.param(lambda rng: with_gaps(rng.lognormal(size=(3_000, 2)), rng), {"fill": "mean"}, id="filled"),
    ],
)
def test_rounding_and_gaps_make_no_valley(make, options):
    rows = make(np.random.default_rng(0))
    assert [simulate(dealt(rows, 3), k, **options).model.validity.clustered for k in (2, 5)] == [False, False]


def with_gaps(rows, rng):
    return np.where(rng.random(rows.shape) < 0.25, np.nan, rows)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda rng: with_gaps(three_groups(900), rng), id="gaps"),
        pytest.param(lambda rng: three_groups(900) * 1e-9, id="tiny numbers"),
        pytest.param(lambda rng: three_groups(900).round(), id="whole numbers"),
        pytest.param(lambda rng: 1.0 * (rng.random((900, 12)) < np.resize([0.1, 0.9], (900, 1))), id="flags"),
    ],
)
def test_groups_show_through_gaps_and_rounding(make):
    assert simulate(dealt(make(np.random.default_rng(0)), 3), 2).model.validity.clustered


def test_a_rare_group_shows_in_a_table_that_is_sampled_and_so_do_two_directions():
    rng = np.random.default_rng(0)
    rare = rng.normal(size=(150_000, 3)) + 40 * (np.arange(150_000) < 60)[:, None]
    assert simulate(dealt(rare, 3), 3, starts=1).model.validity.clustered
    winds = np.column_stack([rng.normal(np.resize([0, 140], 900), 20) % 360, rng.normal(size=900)])
    assert simulate(dealt(winds, 3), 2, **CYCLE).model.validity.clustered


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "ks"), [("penguins", [2, 3, 5, "2..8"] * 5), ("s1", [2, 4, 15]), ("pendigits", [2, 10])]
)
def test_real_groups_are_found_at_any_k(name, ks):
    sites = penguins() if name == "penguins" else dealt(benchmark_set(name)[0], 3)
    assert all(simulate(sites, k, noise_seed=seed).model.validity.clustered for seed, k in enumerate(ks))


def test_too_few_rows_give_no_verdict_and_one_cluster_no_round():
    assert simulate(dealt(blobs(36, k=1), 3), 2).model.validity.clustered is None
    ending = simulate(dealt(blobs(90), 3), 1)
    assert ending.model.validity is None
    assert "validity" not in [line["phase"] for line in ending.transcript]


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
def test_separate_groups_are_stable_and_the_halves_of_one_are_not(privacy):
    rng = np.random.default_rng(0)
    rows = with_gaps(np.tile(three_groups(450), 2) + rng.normal(size=(450, 6)) / 2, rng)
    with Simulation(dealt(rows, 3)) as simulation:
        ending = simulation.run("3,4", privacy=privacy, stability=20)
        assert jobs_used(simulation.nodes["p2"].site.store, "data") == 2
    three, four = sorted(ending.models, key=lambda model: model.k)
    assert min(three.validity.stability) > 0.9
    assert min(four.validity.stability) < 0.75
    assert len({tuple(map(str, models)) for models in ending.site_models.values()}) == 1
    assert sum(line["phase"] in ("resamples", "overlaps") for line in ending.transcript) <= 31


def test_stability_equals_a_bootstrap_of_the_pooled_rows(monkeypatch):
    """With the same weights and the same start."""
    rows, draws = np.random.default_rng(0).normal(size=(300, 2)), {}
    monkeypatch.setattr(
        "skmeans_node.rounds.own_rows.OwnRows.draws",
        lambda own, _: draws.setdefault(own.partition.n_rows, RowDraws(bytes([own.partition.n_rows]) * 32)),
    )
    options = {"privacy": "exact", "scale": "none", "tol": 0}
    ending = simulate(np.split(rows, [90, 190]), init=as_arrow(rows[:3]), stability=12, **options)
    similarities = []
    for number in range(12):
        weights = np.concatenate([weights_of(draws[n_rows], number, np.arange(n_rows)) for n_rows in (90, 100, 110)])
        drawn = weights > 0
        again = KMeans(3, init=rows[:3], n_init=1, tol=0, max_iter=30).fit(rows[drawn], sample_weight=weights[drawn])
        both = crosstab(ending.labels[drawn], again.labels_).count
        similarities.append((both / (both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both)).max(axis=1))
    assert ending.model.validity.stability == pytest.approx(np.mean(similarities, axis=0), abs=1e-9)
    assert max(ending.model.validity.stability) < 0.95


def strides_in(ending):
    return next(line["strides"] for line in ending.transcript if line["phase"] == "overlaps")


def skewed_with_a_rare_group(n_rows):
    """Two touching groups with gaps and a long tail, a cloud that a k of 5 cuts in two, and 60 rows far off."""
    rng = np.random.default_rng(1)
    rows = (
        rng.normal(size=(n_rows, 4))
        + np.array([[0, 0, 0, 0], [3, 0, 0, 0], [0, 9, 0, 0]])[rng.integers(3, size=n_rows)]
    )
    rows[:, 3] = rng.standard_t(5, n_rows) / 2
    rows[rng.random(n_rows) < 0.1, 2] = np.nan
    rows[:60, :2] = rng.normal(-40, 1, size=(60, 2))
    return np.split(rng.permutation(rows), [n_rows // 10, n_rows // 3])


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_a_sample_gives_the_stability_of_the_whole_table(privacy, monkeypatch):
    sites, options = skewed_with_a_rare_group(150_000), {"privacy": privacy, "scale": "none", "stability": 20}
    monkeypatch.setattr(stability, "SAMPLED_ROWS", 10**7)
    whole = simulate(sites, "4,5", **options)
    monkeypatch.setattr(stability, "SAMPLED_ROWS", 30_000)
    sampled = simulate(sites, "4,5", **options)
    assert {stride for each in strides_in(whole) for stride in each["clusters"]} == {1}
    for each in strides_in(sampled):
        assert min(each["clusters"][:-1]) >= 4
        assert each["clusters"][-1] == 1  # the rare group keeps every row
    for one, other in zip(whole.models, sampled.models, strict=True):
        assert "sample of" not in "".join(stability.Stability.methods_text(one))
        assert "random sample of about 6,000" in "".join(stability.Stability.methods_text(other))
        assert one.sizes[-1] == pytest.approx(60, abs=8)
        assert other.validity.stability == pytest.approx(one.validity.stability, abs=0.03)


def test_sampled_resamples_scatter_as_those_of_the_whole_table_and_around_its_centres(monkeypatch):
    monkeypatch.setattr(stability, "SAMPLED_ROWS", 2_000)
    rows = np.random.default_rng(0).normal(size=(100_000, 10))
    rows[::2, 0] += 30
    ending = simulate(dealt(rows, 3), 2, privacy="exact", scale="none", stability=100)
    first = next(line for line in ending.transcript if line["phase"] == "resamples")["resamples"]
    means = np.array([each["centers"] + np.array(each["offsets"]) / np.c_[each["counts"]] for each in first])
    misses = np.array([own[own[:, 0].argsort()] for own in means]) - [rows[1::2].mean(axis=0), rows[::2].mean(axis=0)]
    # The sample's own means are seven times as far off.
    assert np.sqrt(np.square(misses).mean()) == pytest.approx(1 / math.sqrt(50_000), rel=0.1)


def means_in_steps(sites, n_rows, monkeypatch, **options):
    """The true means that the site of so many rows would add in each step, for the clusters in which it has any."""
    step, found = RowSample.step, []

    def noting(sample, model):
        _, counts, present, offsets = answer = step(sample, model)
        if len(sample.weights(0)) == n_rows:
            found.extend((model.resamples + offsets / np.maximum(present, 1) * model.unit)[counts > 0])
        return answer

    with monkeypatch.context() as patches:
        patches.setattr(RowSample, "step", noting)
        simulate(sites, scale="none", **options)
    names = [column.name for column in sites[0].columns]
    return np.array(found)[:, [sorted(names).index(name) for name in names]]  # a job takes columns by name


def test_a_row_that_is_alone_at_its_site_in_a_sampled_cluster_keeps_its_jitter(monkeypatch):
    monkeypatch.setattr(stability, "SAMPLED_ROWS", 4_000)
    rng, centers = np.random.default_rng(0), 30 * np.eye(10)
    rows = centers[np.arange(10_000) % 10] + rng.normal(size=(10_000, 10))
    small = centers[[*range(1, 10), *[0] * 30]] + rng.normal(size=(39, 10))
    means = means_in_steps(list(map(as_table, [*dealt(rows, 2), small])), 39, monkeypatch, k=10, stability=5)
    misses = np.sqrt(np.square(means[:, None] - small[:9]).mean(axis=2)).min(axis=0)
    assert (misses < 2).sum() >= 2  # so many were sampled
    assert misses.min() > 0.2


def test_a_sampled_cluster_is_not_shifted_to_its_very_mean_under_noise(monkeypatch):
    """Or many resamples would average to a site's true sums, which show the row by which two versions differ."""
    monkeypatch.setattr(stability, "SAMPLED_ROWS", 2_000)
    rows = np.random.default_rng(0).normal(size=(4_400, 40))
    rows[::2, 0] += 30
    sites = list(map(as_table, np.split(rows, [400, 2_400])))
    for privacy, (least, most) in {"exact": (0, 0.2), "blurred": (0.35, 0.7)}.items():
        means = means_in_steps(sites, 400, monkeypatch, k=2, stability=200, privacy=privacy)
        miss = means[means[:, 0] > 15].mean(axis=0) - rows[:400:2].mean(axis=0)
        assert least <= np.sqrt(200 * np.square(miss).mean()) < most


@pytest.mark.parametrize(("crashed", "n_sampled"), [("p1", 10**6), ("p3", 10**6), ("p2", 100)])
def test_a_crash_among_the_resamples_changes_nothing(crashed, n_sampled, monkeypatch):
    monkeypatch.setattr(stability, "SAMPLED_ROWS", n_sampled)
    monkeypatch.setattr(stability, "_FEWEST_SAMPLED", 1)
    assert crashed_in("resamples", crashed, dealt(three_groups(300), 3), 4, stability=4) == []


def test_weights_are_poisson_and_do_not_depend_on_chunks():
    draws = RowDraws(bytes(32))
    weights = weights_of(draws, 3, np.arange(200_000))
    shares = [1 / math.e / math.factorial(count) for count in range(5)]
    assert np.bincount(weights)[:5] / len(weights) == pytest.approx(shares, abs=0.004)
    assert (weights_of(draws, 3, np.arange(1_003, 2_000, 7)) == weights[1_003:2_000:7]).all()
    assert (draws.at(np.arange(1_003, 1_053), 3) == draws.of(1_003, 50, 3)).all()
    assert abs(np.corrcoef(weights, weights_of(draws, 4, np.arange(len(weights))))[0, 1]) < 0.01


def test_like_moves_each_stability_with_its_cluster(tmp_path):
    sites = dealt(three_groups(450), 3)
    first = simulate(sites, 4, privacy="exact", stability=5).model
    (tmp_path / "model.json").write_text(first.model_copy(update={"centers": first.centers[::-1]}).to_json())
    again = simulate(sites, 4, privacy="exact", stability=5, like=tmp_path / "model.json").model
    assert again.validity.stability == first.validity.stability[::-1] != first.validity.stability


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (3, {"privacy": "dp", "epsilon": 1}, "would measure the noise"),
        (3, {"mode": "sealed"}, "does not work in sealed mode"),
        (1, {}, "needs a k of 2 or more"),
        ("2..60", {}, "lower --stability"),
    ],
)
def test_stability_is_refused_with_the_reason(k, options, message):
    with pytest.raises(SkmeansError, match=message):
        make_spec("data", k, options | {"stability": 20})


def test_a_private_job_pays_for_its_checks_and_gets_them_right(monkeypatch):
    paid, admit = [], DpLevel.admit

    def noting(level, query):
        before = level.parts_left
        admit(level, query)
        paid.append((query.name, before - level.parts_left))

    monkeypatch.setattr(DpLevel, "admit", noting)
    sites, cloud = dealt(three_groups(30_000), 3), np.random.default_rng(0).normal(0, 3, (30_000, 3))
    with Simulation(sites, settings=BOUNDED) as simulation:
        ending = simulation.run(3, privacy="dp", epsilon=3)
    share = sum(parts for name, parts in paid if name == "validity") / sum(parts for _, parts in paid)
    assert share == pytest.approx(
        budget_shares(ending.records["p1"].job.spec)["checking that they are real"] / 100, abs=0.002
    )
    validity, exact = ending.model.validity, simulate(sites, 3, privacy="exact").model.validity
    assert validity.clustered
    assert validity.silhouette == pytest.approx(exact.silhouette, abs=0.03)
    assert validity.site_association == pytest.approx(exact.site_association, abs=0.05)
    with Simulation(dealt(cloud, 3), settings=BOUNDED) as simulation:
        assert simulation.run(3, privacy="dp", epsilon=3).model.validity.clustered is False


def test_no_row_moves_a_private_total_further_than_its_bound(monkeypatch):
    asked, measure = [], ValidityTotals.measure
    monkeypatch.setattr(ValidityTotals, "measure", lambda *given: asked.append(given) or measure(*given))
    with Simulation(dealt(three_groups(9_000), 3), settings=BOUNDED) as simulation:
        simulation.run(4, privacy="dp", epsilon=5)
    (query, own), rng = asked[0], np.random.default_rng(0)
    centers = query.checked[0].table(query.checked[0].centers)

    def totals(rows):
        own.clustered = partition = local.LocalPartition(rows, own.layout.features_in(own.columns))
        partition.prepare(own.frame.grid, None)
        return measure(query, own)

    odd = [[1e100, -1e100, 0], [np.nan] * 3, [np.nan, 5, np.nan], [10, 10, 10]]
    reached = []
    for others in (np.empty((0, 3)), np.tile(centers[0], (500, 1)), np.tile(centers[-1], (3, 1)), three_groups(50)):
        for row in [*centers, *odd, *rng.normal(3, 5, (10, 3))]:
            pairs = zip(totals(np.vstack([others, row])), totals(others), strict=True)
            reached.append(
                [np.square(1.0 * (one.totals - other.totals)).sum() / one.squared_length for one, other in pairs]
            )
    assert 0.1 < np.max(reached, axis=0).min() <= np.max(reached) <= 1

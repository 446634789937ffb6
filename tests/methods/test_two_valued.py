"""A column with two values gives the same result however it is coded, and does not take over the clusters."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.report.html import render_report
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.analyses.profile.helpers import profile_of
from tests.groups import as_sites, beside_idle_flags, in_flags_alone
from tests.report.pages import summary_of, table_of
from tests.support import SHARED_DATA, needs_shared_data

CODINGS = [(0.0, 1.0), (2.0, 1.0), (-1.0, 1.0), ("F", "M")]


def coded(is_second, coding):
    return np.array(coding)[is_second * 1]


def cloud_with_sex(coding, seed=0, n=900):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc")).assign(sex=coded(rng.random(n) < 0.45, coding))


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_two_values_are_found_whatever_they_are_and_nothing_else_is(privacy):
    rng, n = np.random.default_rng(0), 2_000
    pairs = [(0, 1), (1, 2), (-1, 1), (0, 100), (1, 5), (1995, 1996), (-0.5, 0.5)]
    flags = {f"{pair} {share}": (pair, share) for pair in pairs for share in (0.5, 0.1, 0.95)}
    rows = pd.DataFrame({name: coded(rng.random(n) < share, pair) * 1.0 for name, (pair, share) in flags.items()})
    rows = rows.mask(rng.random(rows.shape) < 0.1).assign(
        share=rng.beta(0.1, 0.1, n),
        three=rng.choice(3, n, p=[0.5, 0.47, 0.03]) * 1.0,
        standardised=rng.normal(size=n),
        cost=np.where(np.arange(n) % 250, 0, rng.lognormal(5, 1, n)),
    )
    found = simulate(as_sites(rows, (1, 3, 6)), 1, privacy=privacy).model.two_valued
    assert found == {name: list(pair) for name, (pair, _) in flags.items()}


@pytest.mark.parametrize("scale", ["balanced", "standard", "robust"])
def test_exact_clusters_and_their_checks_do_not_depend_on_the_coding(scale):
    rows, _ = beside_idle_flags(0)
    endings = []
    for coding in CODINGS:
        table = rows[["a", "b"]].assign(sex=coded(rows.flag1 > 0, coding))
        endings.append(simulate(as_sites(table), "2..5", privacy="exact", scale=scale, weight={"sex": 0.5}))
    for other in endings[1:]:
        assert (other.labels == endings[0].labels).all()
        assert other.model.inertia == pytest.approx(endings[0].model.inertia)
        assert other.model.validity.model_dump() == pytest.approx(endings[0].model.validity.model_dump())


def test_even_the_arbitrary_pieces_of_a_cloud_do_not_depend_on_the_coding():
    first, *others = (simulate(as_sites(cloud_with_sex(coding, n=400)), 5, privacy="exact") for coding in CODINGS)
    assert all((other.labels == first.labels).all() for other in others)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("k", [2, 4])
def test_a_cloud_with_a_flag_has_no_distinct_groups_and_is_said_to_repeat_the_flag(coding, k):
    model = simulate(as_sites(cloud_with_sex(coding)), k, scale="standard", weight={"sex": 1.5}).model
    assert model.validity.clustered is False
    summary = summary_of(model)
    assert summary.lstrip().startswith(f"The clusters {'merely' if k == 2 else 'mainly'} repeat the column sex")
    assert all(f"sex mostly {value if isinstance(value, str) else int(value)}" in summary for value in coding)
    assert "low sex" not in summary and "high sex" not in summary


def test_a_cloud_with_a_category_has_no_distinct_groups():
    for seed in range(4):
        rows = cloud_with_sex(CODINGS[0], seed).assign(sex=np.random.default_rng(seed).choice(list("xyz"), 900))
        assert simulate(as_sites(rows), 3, weight={"sex": 9}, noise_seed=seed).model.validity.clustered is False


@pytest.mark.parametrize("n_events", [3, 60])
def test_tests_and_dashes_do_not_depend_on_the_coding(n_events):
    rows, group = beside_idle_flags(0)
    died = (pd.Series(group).groupby(group).cumcount() < np.array([n_events, 30, 90])[group]).to_numpy()
    columns = {f"died{at}": coded(died, coding) for at, coding in enumerate(CODINGS)}
    model = simulate(as_sites(rows[["a", "b"]].assign(**columns)), 3, privacy="exact", profile=list(columns)).model
    lines = profile_of(model)
    in_words = lines.loc["died3", "M"]
    for name, (alive, dead) in zip(columns, CODINGS[:3], strict=False):
        own = lines.loc[name, ""]
        shares = (own[["mean", "low", "high"]] - alive) / (dead - alive)
        assert np.sort(shares, axis=1) == pytest.approx(
            np.sort(in_words[["share", "low", "high"]], axis=1), nan_ok=True
        )
        assert own.loc["all", ["effect", "p"]].tolist() == pytest.approx(in_words.loc["all", ["effect", "p"]].tolist())
    table = table_of(render_report(model), "comparison")
    assert table["died0 = 1"] == table["died1 = 1"] == table["M"]
    assert table["died1 = 2"] == table["F"] and "1" not in table


@pytest.mark.parametrize("coding", CODINGS)
def test_a_flag_too_rare_to_publish_has_no_figures_and_takes_no_part(coding):
    rows = beside_idle_flags(0)[0][["a", "b"]].assign(rare=coded(np.arange(900) % 450 == 7, coding))
    model = simulate(as_sites(rows), 3).model
    lines = profile_of(model).loc["rare"]
    assert lines[["mean", "sd", "share", "low", "high"]].isna().all(axis=None)
    assert lines.note.str.contains("so few of its values differ").any()
    assert "Constant, or too rarely different to show: rare" in summary_of(model)
    assert min(model.sizes) > 250


def test_idle_flags_do_not_take_over_and_telling_ones_still_count():
    def recovered(make, **options):
        made = [make(seed) for seed in range(3)]
        return np.mean([adjusted_rand_score(g, simulate(as_sites(rows), 3, **options).labels) for rows, g in made])

    assert recovered(beside_idle_flags) > 0.75 > 0.5 > recovered(beside_idle_flags, scale="standard")
    assert recovered(in_flags_alone) > 0.85
    as_before = recovered(in_flags_alone, privacy="exact", scale="standard")
    assert recovered(in_flags_alone, privacy="exact") == pytest.approx(as_before)


@pytest.mark.parametrize("options", [{"privacy": "dp", "epsilon": 10}, {"mode": "sealed"}])
def test_the_other_methods_balance_too(options):
    rng, n = np.random.default_rng(0), 1_500
    is_male = rng.random(n) < 0.4
    rows = pd.DataFrame({"share": rng.random(n)} | {f"sex{at}": coded(is_male, CODINGS[at]) for at in (0, 1, 3)})
    bounds = {"share": [0, 1], "sex0": [0, 1], "sex1": [1, 2]}
    with Simulation(as_sites(rows), settings=EVERY_CONSENT | {"bounds": bounds}) as simulation:
        model = simulation.run(2, **options).model
    assert model.two_valued == {"sex0": [0, 1], "sex1": [1, 2]}
    assert np.square(np.divide(model.std, model.scale)) == pytest.approx([1, 1 / 3, 1 / 3, 1 / 6, 1 / 6], rel=0.1)


@needs_shared_data
@pytest.mark.slow
def test_the_residents_are_not_clustered_into_women_men_and_mgus():
    columns = ["age", "kappa", "lambda", "creatinine", "sex", "mgus"]
    parts = [pd.read_csv(path)[columns] for path in sorted(SHARED_DATA.glob("survival/flchain-*"))]
    sites = as_sites(pd.concat(parts), [len(part) for part in parts])
    assert "repeat the column" not in summary_of(simulate(sites, 3).model)
    summary = summary_of(simulate(sites, 3, scale="standard").model).lstrip()
    assert summary.startswith("The clusters merely repeat the columns") and "mgus" in summary.partition("\n")[0]

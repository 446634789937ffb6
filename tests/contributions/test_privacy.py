"""What a job on a collection opens, and the rules that it is under."""

import json

import numpy as np
import pytest
from pydantic import ValidationError

from skmeans_node.methods.registry import revealed_by
from skmeans_node.node.settings.config import SiteConfig
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.spec import limits
from tests.contributions.helpers import closed, collection
from tests.support import blobs

BRIEF = {"mode": "sealed", "max_iter": 1, "starts": 1}
WIDE = {"*": [-1e6, 1e6]}


def normal_rows(n_rows, d=2):
    return np.random.default_rng(0).normal(50, 10, (n_rows, d)).round(1)


def model_of(rows, k=1, each=10, **settings):
    with closed(rows, each, **settings) as collected:
        return collected.run(k, **BRIEF).model


@pytest.mark.parametrize("n_rows", [200, 3_000], ids=["all rows", "a sample"])
def test_one_far_value_does_not_show_and_thirty_do(n_rows):
    rows, models = normal_rows(n_rows), []
    for n_far, value in ((1, 9e4), (1, 9e5), (30, 9e5)):
        rows[1 : 3 * n_far : 3, 0] = value  # a sample of every third row has none of them
        models.append(model_of(rows, each=n_rows // 30 // 2, bounds=WIDE))
    near, far, group = models
    assert near.fences == far.fences
    assert 150 < far.fences["c1"][1] < 500
    assert abs(near.std[0] - far.std[0]) < 1 and far.std[0] < 25
    assert group.std[0] == pytest.approx(rows[:, 0].std(), rel=0.15)


def test_sensible_bounds_are_the_fences_and_the_noise_is_small():
    rows = normal_rows(300)
    model = model_of(rows, bounds={"*": [0, 120]})
    assert model.fences == {"c1": [0, 120], "c2": [0, 120]}
    for shown, true in ((model.mean, rows.mean(axis=0)), (model.std, rows.std(axis=0))):
        assert np.abs(shown - true).min() > 0 and np.abs(shown - true).max() < 0.6


def test_heavy_tails_and_rare_flags_keep_their_scale():
    rng = np.random.default_rng(1)
    rows = np.column_stack([rng.lognormal(3, 1, 1_500).round(2), rng.random(1_500) < 0.02, np.arange(1_500) == 7])
    model = model_of(rows, each=50, bounds={"c1": [0, 1e6], "*": [0, 1]})
    np.testing.assert_allclose(model.std[:2], rows.std(axis=0)[:2], rtol=0.2)
    assert (model.mean[2], model.std[2], model.centers[0][2]) == (0, 0, 0)  # its one row does not show


def test_other_jobs_draw_no_new_noise_for_the_moments():
    with closed(normal_rows(100), 5) as collected:
        first, other = collected.run(1, **BRIEF).model, collected.run(2, seed=5, columns=["c2"], **BRIEF).model
    assert (first.mean[1], first.std[1]) == (other.mean[0], other.std[0])


def test_a_flag_that_all_of_a_cluster_share_is_still_noised():
    """Its spread within the clusters is zero, so only the step between its values can size the noise."""
    flags = np.arange(120) % 2
    rows, errors = np.column_stack([normal_rows(120, 1)[:, 0] + 200 * flags, flags + 20]), []
    for noise_seed in range(3):
        with closed(rows, 10, bounds={"*": [0, 400]}, options={"noise_seed": noise_seed}) as collected:
            errors += list(collected.run(2, **BRIEF | {"starts": 2}).centers[:, 1] - [20, 21])
    assert 0.5 < 60 * np.sqrt(np.mean(np.square(errors))) < 5  # in rows


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_a_column_that_few_contributors_fill_is_not_opened(privacy):
    rows = normal_rows(200, 3)
    rows[90:, 1] = rows[100:, 2] = np.nan  # nine contributors, and ten
    with closed(rows, each=10) as collected:
        model = collected.run(1, privacy=privacy, **BRIEF).model
        assert (model.columns, list(model.left_out)) == (["c1", "c3"], ["c2"])
        assert "c2" in collected.run(1, privacy=privacy, columns=["c1", "c2"], **BRIEF).failure.message
        assert "values from 10 contributors" in collected.run(1, columns=["c2"], **BRIEF).failure.message


def test_a_collection_hides_no_site():
    rows = blobs(90)
    for own, is_refused in (([rows[:30], rows[30:60], None], True), ([rows[:30], rows[30:60], rows[60:]], False)):
        with closed(rows, 3, tables=own, min_sites=3) as collected:
            failure = collected.run(1, **BRIEF).failure
        assert (failure is not None and "rule: min_sites" in failure.message) == is_refused


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({}, {"mode": "ring"}, "needs --mode sealed"),
        ({}, {"mode": "ring", "privacy": "dp", "epsilon": 1}, "needs --mode sealed"),
        ({"privacy": ["blurred"]}, {"privacy": "exact"}, "rule: privacy"),
        ({"role_holders": []}, {}, "does not accept p3"),
        ({"max_traffic_gb": 1e-4}, {"roles": ["p1", "p2"]}, "rule: max_traffic_gb"),
        ({"max_k": 1}, {}, "rule: max_k"),
        ({"max_jobs": 0}, {}, "rule: max_jobs"),
        ({"submitters": ["p2"]}, {}, "rule: submitters"),
        ({}, {"roles": ["p1", "p3", "p2"]}, "name them first in --roles"),
        ({}, {"split": "cells"}, "rule: splits"),
        ({}, {"columns": ["c9"]}, "c9"),
        ({}, {"transform": {"c1": "sqrt"}}, "--transform needs a site"),
        ({}, {"scale": "robust"}, "--scale robust needs a site"),
        ({}, {"profile": ["c2"]}, "--profile needs a site"),
    ],
)
def test_refusals(settings, options, cause):
    with closed(blobs(30), **settings) as collected:
        assert cause in collected.run(2, **BRIEF | options).failure.message


def test_a_job_needs_both_holders():
    cohorts = {"half": ["p1", "p3", "p4"]}
    with closed(blobs(30), tables=[None, None, blobs(20), blobs(20)], options={"cohorts": cohorts}) as collected:
        assert "needs both of its holders" in collected.run(2, cohort="half", **BRIEF).failure.message


def test_approval_the_allowance_and_the_audit_log():
    """The holders are last, so a site that took the first two for them would refuse."""
    tables = [blobs(20), blobs(20, seed=1), None, None]
    with closed(blobs(30), tables=tables, holders=("p3", "p4"), max_jobs=1, approval="manual") as collected:
        simulation = collected.simulation
        for name in ("p1", "p2"):
            machine, own = simulation.machines[name], {"role_holders": ["p1", "p3", "p4"], "approval": "manual"}
            machine.dataset = machine.dataset.model_copy(update=own)

        def approved(k):
            job_id = simulation.submit(k, **BRIEF)
            for jobs in simulation.do(simulation.nodes.values, then_wait=10):
                if job_id in jobs.open:
                    simulation.do(lambda jobs=jobs: jobs.open[job_id].preparation.approve("steward", ()))
            return simulation.finish(job_id)

        model = approved(2).model
        assert approved(2).model.centers == model.centers
        assert "rule: max_jobs" in approved(3).failure.message
        log = [json.loads(text) for text, _ in read_entries(simulation.nodes["p4"].site.store.db.path)]
    events = [each["event"] for each in log]
    assert events.count("charged") == 1
    assert events.index("closed") < events.index("charged") < events.index("checked") < events.index("opened")
    assert "invented contributors" in revealed_by(model)["About the contributors"]


def test_a_holder_that_dies_in_a_job_gives_the_same_result():
    with closed(blobs(60), 3) as collected:
        simulation, expected = collected.simulation, collected.run(2, **BRIEF).model
        job_id = simulation.submit(2, **BRIEF)
        while simulation.do(
            lambda: job_id not in (jobs := simulation.nodes["p2"].open) or jobs[job_id].progress.phase != "checking",
            then_wait=0.01,
        ):
            pass
        simulation.do(lambda: simulation.kill("p2"), then_wait=1)
        simulation.do(lambda: simulation.start("p2"))
        assert simulation.finish(job_id).model.centers == expected.centers


def test_a_damaged_share_is_noticed():
    with closed(blobs(30)) as collected:
        db = collected.simulation.nodes["p2"].site.store.db
        db.run("UPDATE uploads SET share = zeroblob(32) WHERE rowid = 3")
        assert "stored state is damaged" in collected.run(1, **BRIEF).failure.message
        db.run("DELETE FROM uploads WHERE rowid = 3")
        assert "stored state is damaged" in collected.run(1, **BRIEF).failure.message


def test_among_millions_a_contributed_value_is_kept_on_the_grid(monkeypatch):
    """With a grid of 2 standard deviations in place of 1,024, a few rows are such a case."""
    for module in ("grid", "contributed"):
        monkeypatch.setattr(f"skmeans_node.methods.sealed.{module}.MOST_RANGE_BITS", 1)
    rows = np.append(np.zeros(39), 100)[:, None]
    with closed(rows) as collected:
        model = collected.run(2, privacy="exact", **BRIEF).model
    assert model.centers[1][0] == pytest.approx(2.5 + 2 * rows.std(), rel=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"columns": None}, "needs `columns`"),
        ({"bounds": {}}, "'age' needs categories or bounds"),
        ({"bounds": {"age": [0, 1], "agee": [0, 1]}}, "bounds names 'agee'"),
        ({"holders": ["a", "a"]}, "two different sites"),
        ({"holders": ["b", "c"]}, "must include this site"),
        ({"modes": ["ring", "sealed"]}, "serves sealed jobs"),
        ({"max_rows": limits.MAX_UPLOAD_BYTES}, "set max_rows to 65,536 or less"),
        ({"min_contributors": 1}, "greater than or equal to 2"),
    ],
)
def test_a_bad_declaration_is_explained(change, cause):
    declared = {"holders": ["a", "b"], "columns": ["age"], "bounds": {"age": [0, 120]}}
    config = SiteConfig.model_validate({"name": "a", "collections": {"c": declared}})
    assert config.collections["c"].min_contributors == 100
    with pytest.raises(ValidationError, match=cause):
        SiteConfig.model_validate({"name": "a", "collections": {"c": declared | change}})


def test_a_holders_own_table_keeps_its_usual_protection():
    with collection(tables=[blobs(20), None]) as collected:
        declared = collected.simulation.machines["p1"].dataset.model_dump(exclude_unset=True, exclude={"min_sites"})
    assert SiteConfig.model_validate({"name": "p1", "collections": {"c": declared}}).collections["c"].min_sites == 3

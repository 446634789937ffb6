"""Consent, bad input and limits in sealed mode. Each ends the job with its cause, and names no id or value."""

import numpy as np
import pytest
from pydantic import ValidationError

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.methods.sealed import grid
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.table import Table
from tests.support import blobs, dealt

IDS = [f"secret-{at}" for at in range(30)]
INIT = {"a": [0.0], "b": [0.0]}
CONSENTING = {
    "modes": ["sealed"],
    "splits": ["columns"],
    "role_holders": ["p1", "p2", "p3"],
    "min_sites": 2,
    "allow_init": True,
    "allow_joint_labels": True,
}


def column(name, ids=IDS, values=None):
    return Table.from_array(blobs(30, d=1) if values is None else np.c_[values], [name], ids)


def run_where_p2_has(settings, **options):
    with Simulation([column("a"), column("b"), None], settings=[CONSENTING, settings, {}]) as simulation:
        ending = simulation.run(**{"split": "columns", "init": INIT, "max_iter": 1} | options)
        if ending.failure is not None:  # a refusal is free at every site
            assert [jobs_used(jobs.site.store, "data") for jobs in simulation.nodes.values()] == [0, 0, 0]
        return ending


@pytest.mark.parametrize("rule", ["modes", "splits", "role_holders", "min_sites", "allow_init"])
def test_each_consent_is_off_until_the_steward_gives_it(rule):
    failure = run_where_p2_has({name: value for name, value in CONSENTING.items() if name != rule}).failure
    assert (failure.state, failure.site) == ("refused", "p2") and f"(rule: {rule})" in failure.message


def test_the_dealer_must_be_accepted_too():
    assert "does not accept p3" in run_where_p2_has(CONSENTING | {"role_holders": ["p1"]}).failure.message


def test_allowing_exact_does_not_allow_init_on_split_columns():
    settings = CONSENTING | {"allow_init": False, "privacy": ["blurred", "exact"]}
    assert "(rule: allow_init)" in run_where_p2_has(settings).failure.message


def test_exact_stays_an_opt_in():
    assert "(rule: privacy)" in run_where_p2_has(CONSENTING, privacy="exact").failure.message


def test_one_steward_can_withhold_everyones_labels():
    assert set(run_where_p2_has(CONSENTING).site_labels) == {"p1", "p2"}
    ending = run_where_p2_has({name: value for name, value in CONSENTING.items() if name != "allow_joint_labels"})
    assert ending.site_labels == {} and "p2 did not (rule: allow_joint_labels)" in ending.model.notes[0]


def test_sealed_jobs_draw_on_the_allowance():
    assert "(rule: max_jobs)" in run_where_p2_has(CONSENTING | {"max_jobs": 0}).failure.message


def test_a_node_with_no_data_takes_no_part_in_a_ring():
    assert "(rule: dealer)" in simulate([*dealt(blobs(40), 2), None], 2).failure.message
    with pytest.raises(ValidationError, match="no data"):
        Dataset(dealer=True, path="rows.csv")


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        (column("b", [*IDS[:-1], IDS[4]]), {}, "p2: it holds duplicate ids"),
        (column("b", [*IDS[:-1], ""]), {}, "p2: one of its rows has no id"),
        (column("b", None), {}, "no id column"),
        (column("b", [name.upper() for name in IDS]), {}, "no id is held by every site"),
        (column("b", IDS[:9] + [name.upper() for name in IDS[9:]]), {}, "fewer than 10 ids"),
        (column("A"), {}, "the column 'a' is claimed by two sites"),
        (column("a", values=[1.0] + [np.nan] * 29), {"split": "cells"}, "the column 'a' is claimed by two sites"),
        (column("b"), {"columns": ["a", "z"]}, "no site offers the column 'z'"),
        (column("b", values=[np.nan] * 30), {"columns": ["a", "b"]}, "the column 'b' cannot be used"),
        (column("b"), {"k": 4}, "at most a tenth of the rows"),
        (column("b"), {"k": 31, "privacy": "exact"}, "more than the 30 rows"),
        (column("b"), {"init": {"a": [1e90], "b": [0.0]}}, "in --init, the column 'a' holds a value more than 1,024"),
        (column("b"), {"roles": ["p1", "p3", "p2"]}, "p3 has no data and only deals"),
        (column("b"), {"roles": ["p1", "p2", "p9"]}, "p9, which is not in the roster"),
        (None, {}, "needs two sites with data"),
    ],
)
def test_bad_input_is_a_clear_error(second, options, cause):
    ending = simulate([column("a"), second, None], **{"k": 1, "split": "columns"} | options)
    assert cause in ending.failure.message
    assert "secret" not in repr([(record.outcome, record.detail) for record in ending.records.values()]).lower()


def test_a_steward_can_cap_the_traffic_of_a_job_with_no_dealer():
    capped = CONSENTING | {"max_traffic_gb": 1e-5}
    assert run_where_p2_has(capped).failure is None
    with Simulation([column("a"), column("b")], settings=[CONSENTING, capped]) as simulation:
        failure = simulation.run(split="columns", init=INIT, max_iter=1).failure
    assert (failure.state, failure.site) == ("refused", "p2")
    assert "add a dealer" in failure.message and "(rule: max_traffic_gb)" in failure.message


def test_with_no_dealer_the_other_holder_must_still_be_accepted():
    assert run_where_p2_has(CONSENTING | {"role_holders": ["p1"]}, roles=["p1", "p2"]).failure is None
    refused = run_where_p2_has(CONSENTING | {"role_holders": ["p3"]}, roles=["p1", "p2"])
    assert "does not accept p1" in refused.failure.message


def test_a_dealer_has_no_allowance_to_spend():
    with Simulation([*dealt(blobs(40), 2), None]) as simulation:
        assert simulation.run(1, mode="sealed", max_iter=1, starts=1).failure is None
        assert [jobs_used(jobs.site.store, "data") for jobs in simulation.nodes.values()] == [1, 1, 0]


def test_a_value_out_of_range_is_refused_not_clipped(monkeypatch):
    monkeypatch.setattr(grid, "MOST_RANGE_BITS", 2)  # or it would take a million rows to get this far out
    tables = [column("a"), column("b", values=[123_456.0] + [0.0] * 29), None]
    message = simulate(tables, 1, split="columns", privacy="exact").failure.message
    assert message.startswith("p2: the column 'b' holds a value more than 4 standard") and "123" not in message


@pytest.mark.parametrize("limit", ["MAX_SEALED_ROWS", "MAX_SEALED_CELLS", "MAX_SEALED_FEATURES"])
def test_a_table_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with Simulation(dealt(blobs(60), 3), settings=EVERY_CONSENT) as simulation:
        assert "sealed mode takes up to" in simulation.run(2, mode="sealed").failure.message


@pytest.mark.parametrize(
    ("k", "options", "cause"),
    [
        (2, {"inertia": True}, "--inertia goes with --mode sealed"),
        (201, {"mode": "sealed"}, "k up to 200"),
        (2, {"mode": "ring", "split": "columns"}, "need --mode sealed"),
        (2, {"mode": "sealed", "roles": ["a", "b", "a"]}, "needs different sites"),
        (2, {"mode": "sealed", "privacy": "dp"}, "ring mode only"),
    ],
)
def test_options_that_sealed_mode_cannot_serve(k, options, cause):
    with pytest.raises(SkmeansError, match=cause):
        make_spec("data", k, options)

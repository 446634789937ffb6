"""What the sites offer, and that no steward is asked about a job which their settings rule out."""

import asyncio
from functools import partial

import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from tests.node.test_policy import used, view
from tests.support import blobs, dealt, service_of

SITES = dealt(blobs(300, d=3), 5)
MANUAL = {"approval": "manual", "columns": ["c1", "c2"]}
BOUNDED = MANUAL | {"privacy": ["dp"], "epsilon_budget": 5, "bounds": {"c1": [-30, 30], "c2": [-30, 30]}}
FILTERED = MANUAL | {"filters": ["*"], "categories": {"c2": ["a", "b"]}}
DP = {"privacy": "dp", "epsilon": 1}
SEALED = MANUAL | {"modes": ["sealed"], "role_holders": ["*"]}


def catalogue(simulation, name):
    simulation.do(then_wait=1)
    return simulation.do(
        lambda: asyncio.ensure_future(service_of(simulation.nodes[name]).datasets()), then_wait=6
    ).result()


@pytest.mark.parametrize(
    ("common", "at_p3", "options", "cause"),
    [
        (MANUAL, {}, {"columns": ["c1", "weight"]}, "no site offers the column 'weight'"),
        ({"approval": "manual", "id": "mrn"}, {}, {"columns": ["MRN"]}, "no site offers the column 'MRN'"),
        (MANUAL, {"columns": ["c1"]}, {}, "'c2' (offered at p1, p2; not offered at p3)"),
        (
            {"approval": "manual"},
            {"approval": "automatic"},
            {"columns": ["c9"]},
            "not every site offers the column 'c9'",
        ),
        (MANUAL, {"categories": {"c2": ["a", "b"]}}, {}, "categories for 'c2' (none at p1, p2; a / b at p3)"),
        (MANUAL | {"units": {"c1": "kg"}}, {"units": {"C1": "lb"}}, {}, "units for 'c1' (kg at p1, p2; lb at p3)"),
        (BOUNDED, {"bounds": {"*": [-30, 31]}}, DP, "bounds for 'c1' (-30 to 30 at p1, p2; -30 to 31 at p3)"),
        (BOUNDED | {"bounds": {"c1": [0, 1]}}, {}, DP, "'c2' has none at p1"),
        (BOUNDED | {"bounds": {}, "columns": None}, {}, DP, "p1 has none for 'data'"),
        (BOUNDED, {"epsilon_budget": 0.5}, DP, "(rule: epsilon_budget)"),
        (MANUAL, {"max_jobs": 0}, {}, "(rule: max_jobs)"),
        (MANUAL, {"max_k": 2}, {}, "(rule: max_k)"),
        (MANUAL, {}, {"where": "c1 > 0"}, "(rule: filters)"),
        (FILTERED, {}, {"where": "age > 0"}, "--where names 'age', which p1 does not offer"),
        (FILTERED, {}, {"where": "c1 == old"}, "that column holds numbers"),
        (FILTERED, {}, {"where": "c2 == c"}, "'c2' has no level 'c'; it has a, b"),
        (FILTERED, {}, {"transform": ["c2=log"]}, "'c2' holds categories"),
        (MANUAL, {}, {"transform": ["c1=log", "c1=sqrt"]}, "takes one weight, and one transform"),
        (MANUAL, {}, {"weight": ["c2=2"], "columns": ["c1"]}, "--weight names 'c2', which is not among"),
        (MANUAL, {}, {"weight": ["c3=2"]}, "--weight names 'c3', which is not among"),
        (BOUNDED, {}, DP | {"transform": ["c1=log"]}, "the bounds of 'c1' start at -30"),
        (SEALED | {"role_holders": []}, {}, {"mode": "sealed"}, "(rule: role_holders)"),
    ],
)
def test_no_steward_is_asked_about_a_job_that_cannot_run(common, at_p3, options, cause, caplog):
    caplog.set_level("INFO", "skmeans")
    with Simulation(SITES[:3], settings=[common, common, common | at_p3]) as simulation:
        assert cause in simulation.run(3, at="p2", **options).failure.message
        assert simulation.loop.time() < 5
    assert "job refused" in caplog.text or "job failed" in caplog.text
    assert "awaits approval" not in caplog.text


@pytest.mark.parametrize(
    ("common", "at_p3", "options"),
    [
        (MANUAL, {"columns": ["C2", "c1 (kg)", "patient_id"]}, {}),
        (MANUAL, {"columns": None}, {}),
        (MANUAL | {"categories": {"c2": ["a", "b"]}}, {"categories": {"c2": ["B", "a"]}}, {}),
        (MANUAL | {"categories": {"c2": ["a", "b"]}}, {"categories": {}, "path": "labelled.sav"}, {}),
        (MANUAL | {"units": {"c1": "years"}}, {"units": {"c1": "yrs"}}, {}),
        (MANUAL, {"columns": ["c1"]}, {"columns": ["c1"]}),
        (FILTERED, {}, {"where": "c2 == B and c1 > 0", "transform": ["C1=log"], "weight": ["c2=3"]}),
        (MANUAL | {"columns": None, "filters": ["c3"]}, {}, {"where": "c3 > 0", "transform": ["c3=log"]}),
        (BOUNDED, {"bounds": {"*": [-30, 30]}, "columns": None}, DP),
        (SEALED | {"splits": ["columns"]}, {"columns": ["c3"]}, {"split": "columns", "columns": ["c1", "c3"]}),
    ],
)
def test_a_job_that_may_run_reaches_every_steward(common, at_p3, options):
    with Simulation(SITES[:3], settings=[common, common, common | at_p3]) as simulation:
        job_id = simulation.submit(3, at="p2", **options)
        simulation.do(then_wait=2)
        assert [jobs.open[job_id].awaits_steward for jobs in simulation.nodes.values()] == [True] * 3


def test_a_steward_is_asked_only_once_an_absent_site_has_checked_and_stays_asked():
    with Simulation(SITES[:3], settings=[{}, MANUAL | {"columns": None, "max_jobs": 1}, {}]) as simulation:
        for _ in range(2):  # the second is a repeat, which a used-up allowance serves
            simulation.do(partial(simulation.kill, "p3"), then_wait=20)
            job_id = simulation.submit(3, starts=1)
            simulation.do(then_wait=30)
            assert {"site": "p2", "doing": "checked", "seconds_left": None} in view(simulation, "p1", job_id)["awaited"]
            simulation.do(partial(simulation.start, "p3"), then_wait=5)
            simulation.do(lambda: (simulation.kill("p1"), simulation.kill("p2"), simulation.start("p2")), then_wait=1)
            simulation.do(partial(service_of(simulation.nodes["p2"]).approve, job_id, "ines"))
            simulation.do(partial(simulation.start, "p1"))
            assert simulation.finish(job_id).failure is None


def test_the_catalogue_shows_every_sites_offer_and_costs_nothing():
    cohorts = {"heart": ["p1", "p2", "p3"], "lung": ["p3", "p4", "p5"]}
    settings = [{}, {"privacy": ["blurred", "exact"]}, MANUAL, {"submitters": ["p3"]}, BOUNDED | {"columns": None}]
    filters = [["*"], ["C2", "c3"], ["c1", "c2"], [], []]
    settings = [each | {"filters": allowed} for each, allowed in zip(settings, filters, strict=True)]
    with Simulation(SITES, settings=settings, cohorts=cohorts) as simulation:
        simulation.machines["p3"].load = simulation.machines["p5"].load = None  # neither may read its table
        found = catalogue(simulation, "p2")
        (dataset,) = found["datasets"]
        offered = {
            each["site"]: ([column["name"] for column in each["columns"]], each["is_complete"])
            for each in dataset["sites"]
        }
        whole = ["c1", "c2", "c3"], True
        assert offered == {"p1": whole, "p2": whole, "p3": (["c1", "c2"], True), "p5": (["c1", "c2"], False)}
        (usable,) = dataset["cohorts"]
        assert (usable["cohort"], usable["columns"], usable["privacy"]) == ("heart", ["c1", "c2"], ["blurred"])
        assert [(each["column"], each["by_site"]["p3"]) for each in dataset["differences"]] == [("c3", "not offered")]
        assert usable["filters"] == ["c2"]
        assert used(simulation) == [0] * 5

        simulation.do(partial(simulation.kill, "p1"), then_wait=20)
        found = catalogue(simulation, "p4")
        assert found["unheard"] == ["p1"]
        assert found["datasets"][0]["cohorts"][0]["problems"][:2] == [
            "p4 does not let p4 submit",
            "no privacy level is allowed at all of its sites",
        ]

"""A site whose column lies far from the others' holds the job for its steward."""

import json
from functools import partial

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SiteWarning
from tests.node.test_policy import used, view
from tests.support import service_of

RNG = np.random.default_rng(0)
RIGHT = [RNG.normal([54, 247], [9, 45], (80, 2)) for _ in range(5)]  # age, and cholesterol in mg/dL


def with_mmol_at(site):
    return [rows / [1, 38.67] if f"p{at}" == site else rows for at, rows in enumerate(RIGHT, 1)]


def held_job(simulation, **options):
    job_id = simulation.submit(2, at="p2", starts=1, **options)
    simulation.do(then_wait=60)
    return job_id


def events(simulation, name):
    return [json.loads(entry) for entry, _ in read_entries(simulation.nodes[name].site.store.db.path)]


@pytest.mark.parametrize("odd", ["p1", "p3"])
def test_only_the_steward_learns_why_and_one_confirmation_serves_later_jobs(odd):
    with Simulation(with_mmol_at(odd), settings={}) as simulation:
        job_id = held_job(simulation)
        simulation.do(lambda: (simulation.kill(odd), simulation.start(odd)), then_wait=30)
        own, submitters = view(simulation, odd, job_id), view(simulation, "p2", job_id)
        assert own["doubted_columns"] == ["c2"] and "check that all sites use the same unit" in own["warnings"][0]
        assert submitters["state"] == "waiting" and "c2" not in str(submitters)
        assert submitters["awaited"] == [{"site": odd, "doing": "approval", "seconds_left": None}]

        simulation.do(lambda: service_of(simulation.nodes[odd]).approve(job_id, "ines", ["c2"]))
        assert simulation.finish(job_id).model.centers == simulate(with_mmol_at(odd), 2, starts=1).model.centers
        assert used(simulation) == [1] * 5
        (entry,) = (each for each in events(simulation, odd) if each["event"] == "confirmed")
        assert (entry["dataset"], entry["columns"], entry["by"]) == ("data", ["c2"], "ines")

        simulation.do(lambda: (simulation.kill(odd), simulation.start(odd)))
        assert simulation.run(3, starts=1).records[odd].warnings == []


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize("factor", [1_000, 38.67, 1 / 38.67, 1 / 1_000, 1])
def test_the_site_with_the_other_unit_is_the_one_that_doubts_it(factor, privacy):
    """Where its values are the larger ones, its own noise is wider than all that the others hold."""
    rng = np.random.default_rng(1)
    tables = [rng.lognormal(4, [0.2, 0.5, 1.0], (150, 3)) * (factor if site == 1 else 1) for site in range(5)]
    records = simulate(tables, 1, starts=1, privacy=privacy).records
    doubted = {site: [text[1:3] for text, kind in each.warnings if kind == "units"] for site, each in records.items()}
    assert doubted.pop("p2") == (["c1", "c2", "c3"] if factor != 1 else [])
    assert {name for names in doubted.values() for name in names} <= ({"c3"} if factor > 1 else set())


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize("n_sites", [2, 3, 5])
def test_a_sealed_job_on_rows_is_held_too_before_any_row_is_shared(n_sites, privacy):
    tables = with_mmol_at("p2")[:n_sites] + [None] * (n_sites == 2)
    with Simulation(tables, settings=EVERY_CONSENT | {"confirmed_units": []}) as simulation:
        job_id = held_job(simulation, mode="sealed", privacy=privacy, max_iter=1)
        assert view(simulation, "p2", job_id)["doubted_columns"] == ["c2"]
        assert "opened" not in [each["event"] for each in events(simulation, "p2")]
        for site in ("p1", "p2"):  # of two sites, either may be the odd one
            if view(simulation, site, job_id)["doubted_columns"]:
                simulation.do(partial(service_of(simulation.nodes[site]).approve, job_id, "ines", ["c2"]))
        assert simulation.finish(job_id).failure is None


def with_outcomes(factors):
    """Two measurements, then cholesterol, months of follow-up and a death. At p2 they are multiplied."""
    rng, tables = np.random.default_rng(2), []
    for site in range(3):
        others = [rng.normal(247, 45, 150), rng.exponential(30, 150), rng.random(150) < 0.4]
        tables.append(np.column_stack([rng.normal(size=(150, 2)), *others]) * (factors if site == 1 else 1))
    return tables


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize(
    ("options", "odd"),
    [
        ({"profile": ["c3", "c5"]}, "c3"),
        ({"profile": ["c3"], "mode": "sealed", "max_iter": 1}, "c3"),
        ({"outcome": ["c3"]}, "c3"),
        ({"outcome": ["c5"], "adjust": ["c3"]}, "c3"),
        ({"survival": ["c4", "c5"]}, "c4"),
    ],
    ids=str,
)
def test_a_column_that_is_not_clustered_on_is_checked_too(options, odd, privacy):
    options = options | {"privacy": privacy, "columns": ["c1", "c2"]}
    settings = EVERY_CONSENT | {"confirmed_units": []}
    with Simulation(with_outcomes(1), settings=settings) as simulation:
        assert simulation.run(2, **options).failure is None
    with Simulation(with_outcomes([1, 1, 1 / 38.67, 1 / 12, 1]), settings=settings) as simulation:
        job_id = held_job(simulation, **options)
        assert [view(simulation, site, job_id)["doubted_columns"] for site in ("p1", "p2", "p3")] == [[], [odd], []]
        simulation.do(partial(service_of(simulation.nodes["p2"]).approve, job_id, "ines", [odd]))
        assert simulation.finish(job_id).failure is None


def test_held_jobs_take_no_running_place():
    with Simulation(with_mmol_at("p3"), settings={}) as simulation:
        held = [held_job(simulation, seed=seed) for seed in range(limits.MAX_RUNNING_JOBS)]
        assert simulation.run(2, columns=["c1"], starts=1).failure is None
        assert all(jobs.open[job_id].attempt is None for jobs in simulation.nodes.values() for job_id in held)


def test_approving_after_a_correction_ends_the_job_and_confirms_nothing():
    with Simulation(with_mmol_at("p3"), settings={}) as simulation:
        job_id, machine = held_job(simulation), simulation.machines["p3"]
        wrong, machine.table = machine.table, as_table(RIGHT[2])
        simulation.do(partial(service_of(simulation.nodes["p3"]).approve, job_id, "ines", ["c2"]))
        assert "changed while the job was under way; run it again" in simulation.finish(job_id).failure.message
        assert simulation.run(2, starts=1).model.mean[1] == pytest.approx(247, abs=6)
        machine.table = wrong
        assert view(simulation, "p3", held_job(simulation))["doubted_columns"] == ["c2"]


def test_a_denied_job_names_no_column_to_the_others():
    with Simulation(with_mmol_at("p3"), settings={}) as simulation:
        job_id = held_job(simulation)
        simulation.do(lambda: service_of(simulation.nodes["p3"]).deny(job_id, None, "ines"))
        assert simulation.finish(job_id).failure.message == "p3 refused the job: its steward denied it (rule: approval)"
        assert [events(simulation, name)[-1]["by"] for name in ("p2", "p3")] == [None, "ines"]


@pytest.mark.parametrize(("confirmed", "n_warnings"), [(["C2"], 0), (["*"], 1)])
def test_sites_that_really_differ_say_so_in_their_settings(confirmed, n_warnings):
    with Simulation(with_mmol_at("p3"), settings={"confirmed_units": confirmed}) as simulation:
        record = simulation.run(2, starts=1).records["p3"]
        assert (record.state, sum(kind == "units" for _, kind in record.warnings)) == ("done", n_warnings)


def test_warnings_cost_no_write_each_and_are_bounded():
    with Simulation(RIGHT, settings={"approval": "manual"}) as simulation:
        progress, db = simulation.nodes["p1"].open[held_job(simulation)].progress, simulation.nodes["p1"].site.store.db
        n_writes = db.total_changes
        for number in range(20_000):
            progress.warn(SiteWarning(f"warning {number // 2}"))
        assert db.total_changes == n_writes
        *kept, last = (warning.text for warning in progress.record.warnings)
        assert kept == [f"warning {number}" for number in range(limits.MAX_WARNINGS)] and "further" in last


@pytest.mark.parametrize("n_events", [3, 5, 8, 14])
@pytest.mark.parametrize("elsewhere", [0, 1])
def test_a_rare_flag_at_one_site_is_in_no_other_unit(n_events, elsewhere):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        sizes, events = (270, 126, 54), (n_events, elsewhere, 0)
        tables = [np.column_stack([rng.normal(size=n), np.arange(n) < m]) for n, m in zip(sizes, events, strict=True)]
        records = simulate(tables, 2, starts=1).records.values()
        assert not any(kind == "units" for record in records for _, kind in record.warnings)

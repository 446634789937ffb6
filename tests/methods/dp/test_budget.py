"""Every draw of noise is paid for once, whatever P1 asks and whoever crashes."""

import json
from dataclasses import replace
from fractions import Fraction
from typing import Literal

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, as_table
from skmeans_node.methods.dp.fit import DpFitting
from skmeans_node.node.accounts.allowance import renew
from skmeans_node.node.accounts.budget import StoredLedger
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.privacy import accounting
from skmeans_node.privacy.dp import PARTS, DpLevel
from skmeans_node.rounds.query import Query
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.terms import Bounded
from tests.faults import run_with_faults
from tests.methods.dp.helpers import DP, SETTINGS, SITES, budget, furthest_miss, query


def test_a_budget_is_drawn_down_by_repeats_and_outlasts_renew_new_rows_and_a_restart():
    with Simulation(SITES, settings=[SETTINGS, SETTINGS | {"epsilon_budget": 1.6}, SETTINGS]) as simulation:
        shares = {"share_spent": 0, "share_reserved": 0}
        assert budget(simulation) == {"epsilon": 1.6, "delta": 1e-6, "spent": 0, "largest_job": 1.6, **shares}
        first = simulation.run(3, **DP)
        assert budget(simulation)["spent"] == 1
        assert simulation.run(3, **DP).model.centers != first.model.centers
        after_two, site = budget(simulation), simulation.nodes["p2"].site
        assert 1.41 < after_two["spent"] < 1.5
        assert jobs_used(site.store, "data") == 2

        renew(site.store, site.audit, "data")
        simulation.machines["p2"].table = as_table(SITES[1][1:])
        simulation.do(lambda: (simulation.kill("p2"), simulation.start("p2")), then_wait=5)
        failure = simulation.run(3, **DP).failure
        assert (failure.state, failure.site) == ("refused", "p2")
        assert f"room for a job of epsilon {after_two['largest_job']}" in failure.message
        assert budget(simulation) == after_two
        assert simulation.run(3, **DP | {"epsilon": after_two["largest_job"]}).failure is None
        assert budget(simulation)["spent"] == pytest.approx(1.6, abs=1e-3)
        assert budget(simulation)["share_spent"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rule", [{"max_jobs": 0}, {"epsilon_budget": 0.5}])
def test_a_refused_job_costs_no_site_any_budget_or_allowance(rule):
    with Simulation(SITES, settings=[SETTINGS, SETTINGS | rule, SETTINGS]) as simulation:
        before = [budget(simulation, name) for name in simulation.names]
        assert f"(rule: {next(iter(rule))})" in simulation.run(3, **DP).failure.message
        assert [budget(simulation, name) for name in simulation.names] == before
        assert [jobs_used(jobs.site.store, "data") for jobs in simulation.nodes.values()] == [0, 0, 0]


def test_jobs_at_the_same_time_cannot_share_the_last_of_a_budget():
    with Simulation(SITES, settings=[SETTINGS, SETTINGS | {"epsilon_budget": 1}, SETTINGS]) as simulation:
        jobs = [simulation.submit(3, **DP) for _ in range(2)]
        assert sorted(simulation.finish(job).records["p2"].state for job in jobs) == ["done", "refused"]
        assert budget(simulation)["spent"] == 1


def test_every_draw_for_every_model_is_in_the_ledger_and_the_audit_log(monkeypatch):
    prices, noised = [], accounting.noised
    monkeypatch.setattr(accounting, "noised", lambda *given: prices.append(given[2]) or noised(*given))
    with Simulation(SITES, settings=SETTINGS) as simulation:
        model = simulation.run(2, starts=3, **DP).model
        entries = [json.loads(entry) for (entry,) in query(simulation, "p2", "SELECT entry FROM audit")]
        ((rho, parts),) = query(simulation, "p2", "SELECT rho, parts FROM spending")
    assert model.n_models > 1
    assert len(prices) > 3 * model.n_rounds
    assert sum(prices) == 3 * Fraction(rho) * parts / PARTS <= 3 * accounting.rho_of(1.0, 1e-6)
    spent = [entry["rho"] for entry in entries if entry["event"] == "spent"]
    assert (len(spent), sum(spent)) == (model.n_rounds, pytest.approx(rho, rel=1e-5))


class RowsInManyPlaces(Query):
    """A statistic that knows nothing of dp. A row adds 1 to each of 2,500 totals."""

    name: Literal["rows in many places"] = "rows in many places"

    def measure(self, rows):
        return [Bounded([b""], np.full((1, 2_500), rows.moments.n_rows), reach=1.0, squared_length=2_500)]

    def read(self, opened, known):
        return opened


def test_any_query_with_a_stated_bound_gets_its_noise_and_its_charge(monkeypatch):
    plan, found = DpFitting.plan, []

    async def planning(self):
        frame = await plan(self)
        self.level.parts_per_query = PARTS // 4
        found.append((await self.rounds.agreed(RowsInManyPlaces()), self.level.noise_in(2_500)))
        return frame

    monkeypatch.setattr(DpFitting, "plan", planning)
    with Simulation(SITES, settings=SETTINGS) as simulation:
        ending = simulation.run(3, **DP)
        entries = [json.loads(entry) for (entry,) in query(simulation, "p2", "SELECT entry FROM audit")]
        assert budget(simulation)["spent"] == 1
    (totals, stated), rho = found[0], accounting.rho_of(1.0, 1e-6)
    assert stated == pytest.approx((3 * 2_500 / (2 * rho / 4)) ** 0.5)
    assert (totals.mean(), totals.std()) == pytest.approx((18_000, stated), rel=0.08)
    (line,) = (line for line in ending.transcript if line["phase"] == "rows in many places")
    (entry,) = (entry for entry in entries if entry["event"] == "spent" and entry["round"] == line["round"])
    assert entry["rho"] == pytest.approx(rho / 4)


@pytest.mark.parametrize("seed", range(5))
def test_after_crashes_a_site_sends_the_stored_vector_and_pays_once(seed, monkeypatch):
    sent, vector_of, charge, charged = {}, DpLevel.vector, StoredLedger.charge, []

    async def watched(self, round_index, *given):
        vector = await vector_of(self, round_index, *given)
        sent.setdefault((self._host._site.name, round_index), []).append(vector.tobytes())
        assert self._host.ledger.stored(round_index) == vector.tobytes()  # before it can leave
        return vector

    def crashing(self, round_index, parts, vector):
        charge(self, round_index, parts, vector)
        charged.append(round_index)
        if len(charged) == 4 + 5 * seed:  # between the charge and the total
            name = next(name for name, jobs in simulation.nodes.items() if jobs.site.store is self._store)
            simulation.loop.call_soon(lambda: (simulation.kill(name), simulation.start(name)))

    monkeypatch.setattr(DpLevel, "vector", watched)
    monkeypatch.setattr(StoredLedger, "charge", crashing)
    with Simulation(SITES, settings=SETTINGS, seed=seed) as simulation:
        ending = run_with_faults(simulation, 4, 3, **DP)
        assert furthest_miss(ending.centers) < 0.5
        assert [budget(simulation, name)["spent"] for name in simulation.names] == [1, 1, 1]
    assert len(charged) == 3 * ending.model.n_rounds
    assert max(map(len, sent.values())) > 1
    assert all(len(set(vectors)) == 1 for vectors in sent.values())


def deviating(monkeypatch, change):
    """P1 changes its probes or else their price, and lets itself get away with it."""
    ask, permit = DpFitting._ask, Rounds._permit

    async def asking(self, step, probes, parts):
        self.level.parts_left = 10 * PARTS
        changed = change(step, probes)
        return await ask(self, step, changed or probes, parts if changed else PARTS // 2)

    monkeypatch.setattr(DpFitting, "_ask", asking)
    monkeypatch.setattr(Rounds, "_permit", lambda self, asked: self.party.is_p1 or permit(self, asked))
    charge = StoredLedger.charge
    monkeypatch.setattr(
        StoredLedger,
        "charge",
        lambda self, *given: None if self._store._labels.name == "p1" else charge(self, *given),
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, probes: None, "more than the job's privacy budget"),
        (lambda _, probes: probes * 2, "more models or centres"),
        (lambda _, probes: [replace(probes[0], radii=probes[0].radii * 0)], "outside the declared bounds"),
        (lambda _, probes: [replace(probes[0], radii=probes[0].radii * np.nan)], "outside the declared bounds"),
        (lambda _, probes: [replace(probes[0], centers=probes[0].centers + 99)], "outside the declared bounds"),
        (lambda _, probes: [replace(probes[0], radii=np.tile(probes[0].radii, 2))], "do not fit"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_site_stops_a_p1_that_asks_beyond_the_job(change, cause, monkeypatch):
    deviating(monkeypatch, change)
    with Simulation(SITES, settings=SETTINGS) as simulation:
        assert cause in simulation.run(3, **DP).failure.message
        assert all(0 < budget(simulation, name)["spent"] < 1 for name in ("p2", "p3"))


def test_a_p1_that_starts_over_cannot_put_a_new_question_in_a_paid_round(monkeypatch):
    probe, asked = DpFitting._ask, []

    async def probing(self, step, probes, parts):
        asked.append(self.rounds.count)
        if len(asked) == 3:
            db = simulation.nodes["p1"].site.store.db
            for table in ("contexts", "rounds", "noised"):
                db.execute(f"DELETE FROM {table} WHERE round >= ?", (asked[0],))
            db.execute("UPDATE spending SET parts = 0, checksum = checksum_of(job, dataset, rho, 0)")
            simulation.loop.call_soon(lambda: (simulation.kill("p1"), simulation.start("p1")))
            await simulation.loop.create_future()
        return await probe(self, step, [replace(probes[0], radii=probes[0].radii / len(asked))], parts)

    monkeypatch.setattr(DpFitting, "_ask", probing)
    with Simulation(SITES, settings=SETTINGS) as simulation:
        job = simulation.submit(3, **DP)
        ending = simulation.finish(job, until=lambda: len(asked) > 3)
        assert f"asked round {asked[0]} again" in ending.failure.message
        events = query(simulation, "p2", "SELECT entry FROM audit WHERE json_extract(entry, '$.event') = 'spent'")
        assert len(events) == asked[2]

"""Crashes, cut links and absent sites, in the simulator."""

import itertools
import sqlite3
from collections import defaultdict
from functools import partial

import pytest

from skmeans_node.crypto.roster import Roster
from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.methods.ring.step import LloydStep
from skmeans_node.node.jobs import attempt
from skmeans_node.node.peers.messages import NODE_MESSAGE, Ended
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.rounds import rounds
from skmeans_node.spec.wire import decode
from tests.faults import differences, run_with_faults
from tests.node.test_policy import view
from tests.support import blobs, dealt, soak

SITES = dealt(blobs(200, spread=3), 4)
BATCH = 20


@pytest.mark.parametrize("first_seed", range(0, soak(quick=40, full=1_000), BATCH))
def test_faults_do_not_change_the_result(first_seed, monkeypatch):
    undisturbed = {privacy: simulate(SITES, 3, privacy=privacy, starts=2) for privacy in ("blurred", "exact")}
    under_mask, answers, masked = defaultdict(set), defaultdict(set), rounds.masked

    def watched(party, vector, context):
        under_mask[party.position, party.key_with(party.others[0], "test"), context].add(vector.tobytes())
        answers[party.position, party.spec.privacy, context].add(vector.tobytes())
        return masked(party, vector, context)

    monkeypatch.setattr(rounds, "masked", watched)
    for seed in range(first_seed, first_seed + BATCH):
        privacy, route = ("blurred", "exact")[seed % 3 == 0], ("ring", "star")[seed % 5 == 0]
        with Simulation(SITES, seed=seed, route=route, dial_out=["p3", "p2", "p4"][: seed % 4]) as simulation:
            ending = run_with_faults(simulation, 1 + seed % 6, 3, privacy=privacy, starts=2)
            assert differences(ending, undisturbed[privacy]) == [], f"seed {seed}"
            assert [jobs_used(jobs.site.store, "data") for jobs in simulation.nodes.values()] == [1] * 4

    assert all(len(inputs) == 1 for inputs in under_mask.values()), "a mask covered two inputs"
    assert all(len(given) == 1 for given in answers.values()), "a question got fresh noise"
    assert len({key[:2] for key in under_mask}) > 1.5 * BATCH * len(SITES), "the faults interrupted too few jobs"


def test_a_seed_replays_a_run():
    def run(seed):
        with Simulation(SITES, seed=seed) as simulation:
            run_with_faults(simulation, 3, 3, starts=2)
            return simulation.loop.time(), simulation.wires.n_frames

    assert run(7) == run(7) != run(8)


def run_until_round(simulation, round_index, **options):
    job_id = simulation.submit(3, **options)
    while simulation.nodes["p1"].site.store.count_rounds(job_id)[1] < round_index:
        simulation.do(then_wait=0.02)
    return job_id


def test_a_cut_link_costs_only_the_wait(monkeypatch):
    passes, measure = [], LloydStep.measure
    monkeypatch.setattr(LloydStep, "measure", lambda *arguments: passes.append(1) or measure(*arguments))
    with Simulation(SITES) as simulation:
        job_id = run_until_round(simulation, 10)
        simulation.do(lambda: simulation.wires.cut(["p1", "p3"], 60))
        n_steps = sum(line["phase"] in ("init", "lloyd") for line in simulation.finish(job_id).transcript)
        assert 60 < simulation.loop.time() < 70
    assert n_steps <= len(passes) / len(SITES) <= n_steps + 1  # only the interrupted round is computed twice


@pytest.mark.parametrize("gone", ["p1", "p3"])
def test_a_site_that_stays_away_is_awaited_by_name_and_then_fails_the_job(gone):
    with Simulation(SITES) as simulation:
        job_id = run_until_round(simulation, 3, wait=100)
        simulation.do(partial(simulation.kill, gone), then_wait=50)
        (awaited,) = view(simulation, "p2", job_id)["awaited"]
        assert (awaited["site"], awaited["doing"]) == (gone, "gone")
        assert 49 < awaited["seconds_left"] < 67
        for record in simulation.finish(job_id).records.values():
            assert record.outcome.message.startswith(f"{gone} stayed away for 100 s")

        simulation.do(partial(simulation.start, gone))
        assert simulation.finish(job_id).records[gone].state == "failed"
        assert simulation.run(3).failure is None


def test_a_slow_site_is_not_taken_for_a_gone_one():
    with Simulation(SITES) as simulation:
        job_id = run_until_round(simulation, 3, wait=5)
        simulation.machines["p3"].most_work_seconds = 3_000
        simulation.do(then_wait=60)
        seen = view(simulation, "p2", job_id)
        assert (seen["state"], seen["awaited"]) == (
            "running",
            [{"site": "p3", "doing": "computing", "seconds_left": None}],
        )
        simulation.machines["p3"].most_work_seconds = 0
        assert simulation.finish(job_id).failure is None


def test_data_that_changed_during_an_outage_fail_the_job():
    with Simulation(SITES) as simulation:
        job_id = run_until_round(simulation, 5)
        simulation.do(partial(simulation.kill, "p2"))
        simulation.machines["p2"].table = as_table(SITES[1][1:])
        simulation.do(partial(simulation.start, "p2"))
        assert simulation.finish(job_id).failure.message.startswith("p2: its data in 'data' changed")


def test_a_site_that_gave_up_after_signing_still_gets_the_result():
    with Simulation(SITES) as simulation:

        def cut_off_at_the_end(sender, receiver, data):
            if receiver == "p2" and isinstance(decode(data, NODE_MESSAGE), Ended) and simulation.loop.time() < 50:
                simulation.wires.cut(["p1", "p2"], 100)
            return [data]

        simulation.wires.tamper = cut_off_at_the_end
        job_id = simulation.submit(3, wait=10)
        assert simulation.finish(job_id).records["p2"].state == "failed"
        simulation.do(then_wait=120)
        assert differences(simulation.finish(job_id), simulate(SITES, 3)) == []


@pytest.mark.parametrize("name", ["p1", "p3"])
def test_cancel_ends_the_job_everywhere(name):
    with Simulation(SITES) as simulation:
        job_id, jobs = run_until_round(simulation, 3), simulation.nodes[name]
        simulation.do(lambda: jobs.cancel(jobs.open[job_id]))
        assert [record.state for record in simulation.finish(job_id).records.values()] == ["cancelled"] * 4


def test_rosters_that_differ_are_reported_with_the_entry():
    with Simulation(SITES) as simulation:
        cards = [*simulation.roster.sites[:3], simulation.roster.sites[3].model_copy(update={"address": "elsewhere:1"})]
        cards[3].__dict__.pop("digest")
        simulation.do(partial(simulation.kill, "p2"))
        simulation.do(partial(simulation.start, "p2", Roster(sites=cards)), then_wait=1)
        for at in ("p1", "p2", "p3"):
            message = simulation.run(3, at=at).failure.message
            assert "differ: the entry of p4 has another address or certificate" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["p1", "p2"])
def test_a_full_database_fails_the_job_everywhere_and_leaves_no_half_result(name):
    """The room grows until the job fits, so the disk fills at every step of it, the last one included."""
    for spare_pages in itertools.count(0, soak(quick=3, full=1)):
        with Simulation(SITES) as simulation:
            earlier, db = simulation.run(2), simulation.nodes[name].site.store.db
            db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0] + spare_pages}")
            ending = simulation.run("2..12")
            if ending.failure is None:
                assert simulation.nodes[name].site.store.job(ending.records[name].job.id).state == "done"
                assert spare_pages > 20
                return
            assert {record.outcome.message for record in ending.records.values()} == {f"{name}: its disk is full"}

            simulation.do(partial(simulation.kill, name))
            simulation.do(partial(simulation.start, name), then_wait=20)
            assert not any(jobs.open for jobs in simulation.nodes.values())
            assert differences(simulation.finish(earlier.records["p1"].job.id), earlier) == []
            assert simulation.run(3).failure is None


def test_a_disk_that_fills_after_the_signing_loses_nothing(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with Simulation(SITES) as simulation:
        monkeypatch.setattr(simulation.nodes["p2"].book, "store_end", full)
        job_id, undisturbed = simulation.submit(3), simulate(SITES, 3)
        assert differences(simulation.finish(job_id), undisturbed) == []
        simulation.do(partial(simulation.kill, "p2"))
        simulation.do(partial(simulation.start, "p2"))
        assert differences(simulation.finish(job_id), undisturbed) == []


@pytest.mark.parametrize(
    ("error", "heard"),
    [
        (OSError(28, "No space left on device", "/secret/place"), "its disk is full"),
        (ValueError("could not convert 'Jane Doe'"), "an internal error (ValueError); its log says where"),
        (MemoryError(), "it ran out of memory"),
        (sqlite3.IntegrityError("Jane Doe"), "an internal error (IntegrityError); its log says where"),
    ],
)
def test_a_librarys_error_text_reaches_neither_peers_nor_the_log(monkeypatch, caplog, error, heard):
    def fail(*_):
        raise error

    monkeypatch.setattr(attempt, "write_labels", fail)
    assert simulate(SITES, 3).failure.message.endswith(heard)
    assert "Jane" not in str([vars(record) for record in caplog.records])

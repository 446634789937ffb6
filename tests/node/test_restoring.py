"""An old copy of the stored state refills no allowance and no budget."""

import shutil
from functools import partial

import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.accounts.checkpoints import Checkpoint
from skmeans_node.node.peers.messages import Invite, Report
from skmeans_node.node.views import status
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.spec.errors import SkmeansError
from tests.node.test_policy import used
from tests.node.test_units import events
from tests.support import blobs, dealt, service_of

SITES = dealt(blobs(300), 3)
SETTINGS = EVERY_CONSENT | {"bounds": {"*": [-25, 25]}, "epsilon_budget": 50}
DP = {"privacy": "dp", "epsilon": 30}


def datasets(simulation, name):
    return simulation.do(lambda: status(simulation.nodes[name], []))["datasets"]


def restart(simulation, name, meanwhile=lambda path: None):
    path = simulation.nodes[name].site.store.db.path
    simulation.do(partial(simulation.kill, name))
    meanwhile(path)
    simulation.do(partial(simulation.start, name), then_wait=20)


@pytest.mark.parametrize("name", ["p1", "p3"])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_restored_site_takes_back_what_it_had_spent(tmp_path, name, whole_folder):
    with Simulation(SITES, settings=SETTINGS) as simulation:
        first, machine = simulation.run(2, starts=1), simulation.machines[name]
        restart(simulation, name, lambda path: shutil.copy(path, tmp_path / "backup"))
        old_checkpoint = machine.checkpoint
        lost = simulation.run(3, **DP).records[name].job.id
        spent = datasets(simulation, name)

        def restore(path):
            shutil.copy(tmp_path / "backup", path)
            if whole_folder:
                machine.checkpoint = old_checkpoint
            else:
                for peer in set(simulation.names) - {name}:
                    simulation.do(partial(simulation.wires.cut, (name, peer), 100))

        restart(simulation, name, restore)
        assert datasets(simulation, name) == spent
        simulation.do(then_wait=120)
        restart(simulation, name)
        (entry,) = (each for each in events(simulation, name) if each["event"] == "restored")
        assert (entry["charged_again"], entry["kept_by"] == name) == ([lost], not whole_folder)
        assert datasets(simulation, name) == spent
        assert simulation.run(2, starts=1).model.centers == first.model.centers
        assert used(simulation) == [2, 2, 2]


def test_restarts_are_not_taken_for_restores():
    with Simulation(SITES, settings=SETTINGS) as simulation:
        job_id = simulation.submit(3, **DP)
        for name in simulation.names:
            simulation.do(then_wait=0.2)
            restart(simulation, name)
        assert simulation.finish(job_id).failure is None
        assert not any(each["event"] == "restored" for name in simulation.names for each in events(simulation, name))


def test_a_peer_can_neither_read_nor_change_a_checkpoint():
    checkpoint = Checkpoint(7, "hash", [["a job", "heart", 1]], [])
    sealed = checkpoint.sealed(b"secret", bytes(12))
    assert b"heart" not in sealed and len(sealed) == len(Checkpoint(1, "", [], []).sealed(b"secret", bytes(12)))
    assert Checkpoint.opened(b"secret", sealed) == checkpoint
    for secret, data in ((b"another", sealed), (b"secret", sealed[:-1] + bytes([sealed[-1] ^ 1])), (b"secret", b"")):
        assert Checkpoint.opened(secret, data) is None


def test_a_deleted_job_stays_charged_its_repeat_stays_free_and_its_id_stays_taken():
    with Simulation(SITES, settings=SETTINGS) as simulation:
        endings = simulation.run(2, at="p2", starts=1), simulation.run(3, **DP)
        before, ids = datasets(simulation, "p1"), [ending.records["p1"].job.id for ending in endings]
        for name in ("p1", "p3"):
            jobs = simulation.nodes[name]
            for job_id in ids:
                simulation.do(partial(service_of(jobs).delete, job_id, "ines"))
                assert not jobs.site.store.labels_file(job_id).exists()
            assert [
                jobs.site.store.db.value(f"SELECT count(*) FROM {of}") for of in ("rounds", "models", "noised")
            ] == [0] * 3
            with pytest.raises(SkmeansError, match="was deleted"):
                service_of(jobs).record(ids[0])
        assert b'"centers"' not in jobs.site.store.db.path.read_bytes()

        signed = endings[0].records["p1"].signed
        simulation.do(lambda: simulation.nodes["p2"].site.send("p1", Report(job=signed)), then_wait=1)
        simulation.do(lambda: simulation.nodes["p1"].site.send("p3", Invite(job=signed)), then_wait=1)
        assert [simulation.nodes[name].record(ids[0]) for name in ("p1", "p3")] == [None, None]
        assert simulation.run(2, starts=1).model.centers == endings[0].model.centers
        assert datasets(simulation, "p1") == before


def test_a_site_that_was_down_at_the_end_still_hears_it_after_p1_has_deleted_the_job():
    with Simulation(SITES, settings=SETTINGS | {"approval": "manual"}) as simulation:
        job_id, p1 = simulation.submit(2), simulation.nodes["p1"]
        simulation.do(then_wait=1)
        with pytest.raises(SkmeansError, match="has not ended"):
            service_of(p1).delete(job_id, "ines")
        simulation.do(partial(simulation.kill, "p3"))
        simulation.do(lambda: (service_of(p1).cancel(job_id, "ines"), service_of(p1).delete(job_id, "ines")))
        simulation.do(partial(simulation.start, "p3"))
        assert simulation.finish(job_id).records["p3"].state == "cancelled"


def test_keep_days_deletes_only_jobs_that_ended_long_enough_ago():
    with Simulation(SITES) as simulation:
        old, new = (simulation.run(k, starts=1).records["p1"] for k in (2, 3))
        p1 = simulation.nodes["p1"]
        p1.site.store.save(old.but(ended="2020-01-01T00:00:00.000+00:00"))
        simulation.do(partial(service_of(p1).delete_older_than, 30, most=10))
        assert [record.job.id for record in p1.site.store.latest_jobs(9)] == [new.job.id]
        assert (
            events(simulation, "p1")[-1].items() >= {"event": "deleted", "job": old.job.id, "by": "keep_days"}.items()
        )

"""Sites upgrade at different times. A mismatch refuses that job, and no other."""

import msgpack
import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.spec.release import RELEASE
from skmeans_node.spec.wire import pack
from tests.support import blobs, dealt

SITES = dealt(blobs(200), 3)


@pytest.mark.parametrize(("at", "older"), [("p1", "p3"), ("p2", "p1")])
def test_an_unknown_option_refuses_that_job_and_names_both_releases(at, older):
    def as_from_a_later_release(sender, receiver, data):
        message = msgpack.unpackb(data)
        if older in (sender, receiver) and message["kind"] in ("invite", "report"):
            body = msgpack.unpackb(message["job"]["body"])
            if body["spec"]["k_max"] == 2:
                body["spec"].pop("colour", None)
                later = {"release": "9.0", "spec": body["spec"] | {"colour": "red"}}
                message["job"]["body"] = pack(body | (later if receiver == older else {"release": RELEASE}))
        return [pack(message)]

    with Simulation(SITES) as simulation:
        running = simulation.submit(3)
        simulation.do(then_wait=0.3)
        simulation.wires.tamper = as_from_a_later_release
        failure = simulation.run(2, at=at).records[at].outcome
        assert (failure.state, failure.site) == ("refused", older)
        assert f"it runs skmeans {RELEASE} and cannot read this job from {at}, which runs 9.0" in failure.message
        assert simulation.finish(running).failure is None


def test_a_message_that_cannot_be_read_ends_only_the_job_that_it_names():
    with Simulation(SITES) as simulation:
        first, second = simulation.submit(3), simulation.submit(2)
        simulation.do(then_wait=0.3)
        p1 = simulation.nodes["p1"]
        assert all(job.attempt is not None for job in p1.open.values())
        simulation.do(lambda: p1.received("p2", pack({"kind": "of a later release", "job": first})))
        simulation.do(lambda: p1.received("p2", pack({"kind": "activity", "job": second, "doing": "dancing"})))
        assert "p2 broke the protocol" in simulation.finish(second).failure.message
        assert simulation.finish(first).failure is None


def test_every_site_hears_why_the_coordinator_refuses_a_link(monkeypatch):
    with Simulation(SITES) as simulation:
        simulation.do(lambda: simulation.kill("p2"), then_wait=30)
        network = simulation.nodes["p1"].site.network
        monkeypatch.setattr(network, "problem_with", {"p2": "it runs another release"}.get)
        simulation.do(then_wait=15)
        assert simulation.nodes["p3"].links.news()["p2"].problem == "it runs another release"

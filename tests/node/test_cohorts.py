"""Jobs among some of a roster's sites."""

from functools import partial

import msgpack
import pytest

from skmeans_node.crypto.signed import JobBody, SignedJob
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.node.views import status
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.release import PROTOCOL
from skmeans_node.spec.wire import pack
from tests.faults import differences, run_with_faults
from tests.node.test_policy import used, view
from tests.support import blobs, dealt, soak

SITES = dealt(blobs(300, spread=6), 6)
COHORTS = {"heart": ["p2", "p1", "p3"], "lung": ["p3", "p4", "p5"]}
BOUNDED = EVERY_CONSENT | {"bounds": {"*": [-20, 20]}}
DP = {"privacy": "dp", "epsilon": 50}


def consortium(**options):
    return Simulation(SITES, **{"cohorts": COHORTS, "settings": BOUNDED} | options)


def test_a_cohort_clusters_its_own_rows_while_the_others_are_down():
    with consortium() as simulation:
        for name in ("p1", "p2", "p6"):
            simulation.do(partial(simulation.kill, name))
        model = simulation.run(3, at="p5", privacy="exact").model
    assert model.sites == COHORTS["lung"]
    assert model.centers == simulate(SITES[2:5], 3, privacy="exact").model.centers


def test_a_site_outside_the_cohort_is_sent_nothing():
    with consortium(record=True) as simulation:
        simulation.do(then_wait=5)
        simulation.wires.seen.clear()
        assert list(simulation.run(3, at="p3", cohort="heart").records) == ["p1", "p2", "p3"]
        simulation.do(then_wait=60)
        assert set(simulation.wires.seen) == {"p1", "p2", "p3"}
        assert used(simulation) == [1, 1, 1, 0, 0, 0]


def test_cohorts_run_at_the_same_time_and_a_lost_site_stops_only_its_own():
    with consortium() as simulation:
        heart, lung = simulation.submit(3, at="p1"), simulation.submit(3, at="p4", wait=30)
        simulation.do(then_wait=0.5)
        shared = simulation.nodes["p3"]
        attempt = shared.open[heart].attempt
        assert attempt is not None and shared.open[lung].attempt is not None
        simulation.do(lambda: (simulation.kill("p5"), shared.link_down("p5")))
        assert shared.open[heart].attempt is attempt
        assert simulation.finish(heart).failure is None
        assert simulation.finish(lung).failure.message.startswith("p5 stayed away")


def test_status_shows_every_cohort_from_any_site():
    with consortium(dial_out=["p5"]) as simulation:
        simulation.do(partial(simulation.kill, "p1"), then_wait=20)
        shown = simulation.do(lambda: status(simulation.nodes["p6"], []))
    heart, lung = shown["cohorts"]
    assert [(site["name"], site["state"]) for site in heart["sites"]] == [("p2", "up"), ("p1", "down"), ("p3", "up")]
    assert [site["hop"] for site in lung["sites"]] == ["direct", "relayed", "direct"]
    assert [site["state"] for site in shown["sites"]] == ["down"] + ["up"] * 5


@pytest.mark.parametrize(
    ("at", "options", "cause"),
    [
        ("p3", {}, "choose one with --cohort; p3 is in heart, lung"),
        ("p6", {}, "p6 is in none"),
        ("p1", {"cohort": "lung"}, "only a site of 'lung' can submit"),
        ("p1", {"cohort": "liver"}, "no cohort named 'liver'"),
        ("p1", {"sites": ["p1", "p2", "p4"]}, "--sites needs --privacy dp"),
        ("p1", {"sites": ["p1", "p2", "p2"], **DP}, "twice"),
        ("p1", {"sites": ["p1", "p2", "p9"], **DP}, "no site named 'p9'"),
        ("p1", {"sites": ["p2", "p3", "p4"], **DP}, "name p1 in --sites too"),
        ("p1", {"sites": ["p1", "p4", "p6"], **DP}, "p6 cannot be dialled; name a coordinator too"),
    ],
)
def test_a_wrong_choice_of_sites_is_refused_before_any_job(at, options, cause):
    with consortium(dial_out=["p6"]) as simulation, pytest.raises(SkmeansError, match=cause):
        simulation.submit(3, at=at, **options)


@pytest.mark.parametrize("changes", [{}, {"sites": ["p1", "p2", "p3", "p4"]}])
def test_a_signed_job_on_other_sites_than_a_cohort_is_not_read(changes):
    with consortium() as simulation:
        spec = make_spec("data", 3, {}).model_copy(update=changes)
        job = JobBody.model_construct(
            id="0" * 12, submitter="p1", roster=simulation.roster.outline, spec=spec, protocol=PROTOCOL
        )
        with pytest.raises(ProtocolError):
            _ = SignedJob(body=pack(job.model_dump()), signature=b"").job


@pytest.mark.parametrize(("sites", "coordinator"), [("p1 p4 p6", "p1"), ("p5 p6 p4", "p6"), ("p1 p5 p2", "p2")])
def test_under_dp_a_job_takes_any_sites(sites, coordinator):
    sites = sites.split()
    with consortium(dial_out=["p5"]) as simulation:
        for name in set(simulation.names) - set(sites):
            simulation.do(partial(simulation.kill, name))
        model = simulation.run(3, at=sites[0], sites=sites, **DP).model
        assert (model.sites[0], set(model.sites)) == (coordinator, set(sites))
        assert all(not jobs.site._needed for jobs in simulation.nodes.values())


def test_an_exposed_site_takes_part_only_with_its_stewards_consent():
    cohorts = {"few": ["p1", "p2", "p3"], "more": ["p1", "p2", "p3", "p4", "p5"]}
    settings = [{"min_sites": 2} if at == 4 else {} for at in range(6)]
    with consortium(cohorts=cohorts, exposed=["p4", "p5"], settings=settings) as simulation:
        failure = simulation.run(3, cohort="more").failure
        assert (failure.site, "(rule: min_sites)" in failure.message) == ("p4", True)
        simulation.machines["p4"].dataset = simulation.machines["p5"].dataset
        assert simulation.run(3, cohort="more").failure is None


@pytest.mark.slow
def test_faults_do_not_change_the_result_of_a_cohort_or_of_another_that_runs_meanwhile():
    options = {"privacy": "exact", "starts": 2}
    with consortium() as simulation:
        undisturbed = {name: simulation.run(3, at="p3", cohort=name, **options) for name in COHORTS}
    for seed in range(soak(quick=16, full=500)):
        struck, other = list(COHORTS)[:: (-1) ** seed]
        with consortium(seed=seed, dial_out=["p5", "p1", "p4"][: seed % 4]) as simulation:
            job_id = simulation.submit(3, at="p3", cohort=other, **options)
            ending = run_with_faults(simulation, 1 + seed % 6, 3, cohort=struck, **options)
            assert differences(ending, undisturbed[struck]) == [], f"seed {seed}"
            assert differences(simulation.finish(job_id), undisturbed[other]) == [], f"seed {seed}"
            assert used(simulation) == [1, 1, 2, 1, 1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_a_job_on_chosen_sites_outlasts_faults(seed):
    with consortium(seed=seed) as simulation:
        ending = run_with_faults(simulation, 4, 3, sites=["p6", "p1", "p4"], **DP)
        assert [record.state for record in ending.records.values()] == ["done"] * 3
        assert used(simulation) == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("dropped", [{"invite", "news", "begin"}, {"envelope"}], ids=["from the start", "mid-job"])
def test_a_p1_that_is_linked_but_silent_fails_the_job_after_its_wait(dropped):
    def mute(sender, receiver, data):
        is_lost = sender == "p1" and msgpack.unpackb(data)["kind"] in dropped
        return [] if is_lost else [data]

    with Simulation(SITES[:3]) as simulation:
        simulation.wires.tamper = mute
        job_id = simulation.submit(3, at="p2", wait=100)
        simulation.do(then_wait=60)
        assert [(each["site"], each["doing"]) for each in view(simulation, "p2", job_id)["awaited"]] == [
            ("p1", "silent")
        ]
        message = simulation.finish(job_id).records["p2"].outcome.message
        assert "is connected, but did not move the job on for 100 s" in message
        assert simulation.loop.time() < 200

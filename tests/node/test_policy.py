"""Each site enforces its own steward's rules, and a refusal ends the job everywhere at once."""

from functools import partial

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, as_table
from skmeans_node.methods.ring import descent, race
from skmeans_node.node.accounts.allowance import renew
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.node.views import job_view
from skmeans_node.service.costs import cost_in_words
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from tests.datasets import as_arrow
from tests.support import blobs, dealt, service_of

SITES = dealt(blobs(240), 3)


def with_p2(policy, sites=SITES):
    return Simulation(sites, settings=[policy if at == 1 else EVERY_CONSENT for at in range(len(sites))])


def used(simulation):
    return [jobs_used(simulation.nodes[name].site.store, "data") for name in simulation.names]


def view(simulation, name, job_id):
    jobs = simulation.nodes[name]
    return simulation.do(lambda: job_view(jobs, jobs.record(job_id)))


@pytest.mark.parametrize(
    ("policy", "options", "rule", "allowing"),
    [
        ({}, {"privacy": "exact"}, "privacy", {"privacy": ["exact"]}),
        ({}, {"init": as_arrow(SITES[0][:3])}, "allow_init", {"allow_init": True}),
        ({}, {"init": as_arrow(SITES[0][:3])}, "allow_init", {"privacy": ["blurred", "exact"]}),
        ({"submitters": ["p1"]}, {}, "submitters", {"submitters": ["p3"]}),
        ({"modes": []}, {}, "modes", {}),
        ({"min_sites": 4}, {}, "min_sites", {}),
        ({"max_k": 2}, {}, "max_k", {"max_k": 3}),
        ({"max_rounds": 100}, {}, "max_rounds", {"max_rounds": 402}),
        ({"max_jobs": 1}, {"starts": 9}, "max_jobs", {"max_jobs": 2}),
    ],
)
def test_a_refusal_names_the_site_and_the_rule(policy, options, rule, allowing):
    with with_p2(policy) as simulation:
        ending = simulation.run(3, at="p3", **options)
        assert simulation.loop.time() < 2  # simulated seconds: no timeout was waited for
        assert [record.state for record in ending.records.values()] == ["refused"] * 3
        for record in ending.records.values():
            assert record.outcome.message.startswith("p2 refused the job: ")
            assert f"(rule: {rule})" in record.outcome.message
        assert used(simulation) == [0, 0, 0]
    with with_p2(allowing) as simulation:
        assert simulation.run(3, at="p3", **options).failure is None


def test_two_sites_need_every_stewards_consent():
    with with_p2({}, SITES[:2]) as simulation:
        assert "(rule: min_sites)" in simulation.run(3).failure.message
    with with_p2({"min_sites": 2}, SITES[:2]) as simulation:
        assert simulation.run(3).failure is None


def test_a_site_with_under_ten_rows_is_refused_by_name():
    with Simulation([SITES[0], SITES[1][:9], SITES[2][:10]]) as simulation:
        assert simulation.run(2).failure.message.startswith("p2 refused the job: it has fewer than 10 rows")


def test_a_refusal_does_not_wait_for_a_site_that_is_gone():
    with with_p2({}) as simulation:
        simulation.do(partial(simulation.kill, "p3"))
        assert simulation.run(3, privacy="exact").failure.state == "refused"


def test_the_allowance_counts_distinct_jobs_across_versions_until_it_is_renewed():
    with with_p2({"max_jobs": 3}) as simulation:
        site = simulation.nodes["p2"].site
        first = simulation.run(3)
        assert simulation.run(3, wait=5).model.centers == first.model.centers
        assert jobs_used(site.store, "data") == 1
        simulation.run(3, seed=1)
        simulation.machines["p2"].table = as_table(SITES[1][1:])
        assert simulation.run(3).failure is None
        simulation.do(partial(simulation.kill, "p2"))
        simulation.do(partial(simulation.start, "p2"))
        assert "has served 3 of its 3 jobs" in simulation.run(3, seed=1).failure.message
        site = simulation.nodes["p2"].site
        renew(site.store, site.audit, "data")
        assert simulation.run(3, seed=1).failure is None


@pytest.mark.parametrize("spent", ["p1", "p2"])
def test_a_used_up_allowance_serves_repeats_and_costs_the_other_sites_nothing(spent):
    settings = [{"max_jobs": 1} if name == spent else {} for name in ("p1", "p2", "p3")]
    with Simulation(SITES, settings=settings) as simulation:
        first = simulation.run(3)
        assert simulation.run(3, seed=1).failure.site == spent
        assert simulation.run(3).model.centers == first.model.centers
        simulation.machines["p3"].table = as_table(SITES[2][1:])  # the spent site cannot see that this is no repeat
        failure = simulation.run(3).failure
        assert failure.state == "refused"
        assert f"the allowance of {spent}" in failure.message
        assert used(simulation) == [1, 1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_jobs_at_the_same_time_cannot_share_the_last_of_an_allowance(seed):
    with Simulation(SITES, settings=[{}, {"max_jobs": 1}, {"max_jobs": 1}], seed=seed) as simulation:
        jobs = [simulation.submit(3, at=name, seed=at) for at, name in enumerate(simulation.names)]
        assert sorted(simulation.finish(job).records["p1"].state for job in jobs) == ["done", "refused", "refused"]
        assert used(simulation) == [1, 1, 1]


@pytest.mark.parametrize("renewed", [False, True])
def test_a_waiting_job_holds_no_allowance_and_meets_it_as_it_is_when_the_job_begins(renewed):
    with with_p2({"max_jobs": 1 if renewed else 2}) as simulation:
        simulation.run(3)
        p2, p3, machine = simulation.nodes["p2"], simulation.nodes["p3"], simulation.machines["p3"]
        automatic = machine.dataset
        machine.table, machine.dataset = as_table(SITES[2][1:]), automatic.model_copy(update={"approval": "manual"})
        waiting = simulation.submit(3)
        simulation.do(then_wait=5)
        machine.dataset = automatic
        if renewed:
            simulation.do(lambda: service_of(p2).renew("data", "steward"), then_wait=1)
        else:
            assert simulation.run(3, seed=1).failure is None
        simulation.do(lambda: p3.open[waiting].preparation.approve("steward", ()))
        assert simulation.finish(waiting).records["p1"].state == ("done" if renewed else "refused")
        assert used(simulation) == [2, 1 if renewed else 2, 2]


def test_the_default_allowance_is_forty_jobs():
    with with_p2({}, dealt(blobs(60), 3)) as simulation:
        failures = [simulation.run(1, seed=seed, starts=32).failure for seed in range(11)]  # each counts as four
    assert [failure is None for failure in failures] == [True] * 10 + [False]


def test_a_repeated_job_with_other_centres_is_charged_again(monkeypatch):
    with with_p2({"max_jobs": 1}) as simulation:
        simulation.run(3)
        monkeypatch.setattr(race, "Descent", lambda *given: descent.Descent(*given[:-1], given[-1] + 1e-6))
        assert "(rule: max_jobs)" in simulation.run(3).failure.message


@pytest.mark.parametrize(
    ("models", "n_rounds", "cause"),
    [
        ({0: np.zeros((4, 2))}, 1, "more models or centres"),
        (dict.fromkeys(range(9), np.zeros((3, 2))), 1, "more models or centres"),
        ({0: np.zeros((3, 2))}, 1_000, "more rounds"),
    ],
)
def test_a_site_answers_no_more_than_the_signed_job(monkeypatch, models, n_rounds, cause):
    async def greedy(_, ask):
        ask.__self__.party.spec = make_spec("data", 100, {"starts": 100})  # P1 lifts its own limits
        for _ in range(n_rounds):
            await ask(models)

    monkeypatch.setattr(race.Race, "run", greedy)
    with Simulation(SITES) as simulation:
        failure = simulation.run(3, max_iter=5).failure
    assert cause in failure.message
    assert failure.site != "p1"


def test_a_job_waits_for_manual_approval_and_does_not_hold_up_others():
    with with_p2({"approval": "manual"}) as simulation:
        p2 = simulation.nodes["p2"]
        waiting = [simulation.submit(3, seed=seed, wait=5) for seed in range(4)]
        simulation.do(then_wait=3_600)
        assert view(simulation, "p3", waiting[0])["awaited"] == [
            {"site": "p2", "doing": "approval", "seconds_left": None}
        ]
        assert p2.site.store.count_rounds(waiting[0]) == (0, 0)

        simulation.do(lambda: p2.open[waiting[3]].preparation.approve("steward", ()))
        assert simulation.finish(waiting[3]).failure is None
        simulation.do(lambda: p2.deny(p2.open[waiting[0]], "not in the study plan"))
        message = simulation.finish(waiting[0]).failure.message
        assert message == "p2 refused the job: its steward denied it: not in the study plan (rule: approval)"


@pytest.mark.parametrize("manual", ["p1", "p2"])
def test_jobs_that_wait_for_approval_have_a_limit_of_their_own(manual):
    with Simulation(SITES) as simulation:
        machine = simulation.machines[manual]
        automatic = machine.dataset
        machine.dataset = automatic.model_copy(update={"approval": "manual"})
        submit = partial(simulation.nodes["p3"].submit, make_spec("data", 2, {"starts": 1}))
        *waiting, extra = (simulation.do(submit, then_wait=0.5) for _ in range(limits.MAX_AWAITING_APPROVAL + 1))
        assert "32 jobs wait for a steward's approval" in view(simulation, "p3", extra)["message"]
        machine.dataset = automatic
        assert simulation.run(3, at="p3").failure is None

        simulation.do(partial(simulation.wires.cut, ("p1", "p2"), 30), then_wait=20)
        assert simulation.run(3).failure is None
        simulation.do(lambda: simulation.nodes[manual].open[waiting[0]].preparation.approve("steward", ()))
        assert simulation.finish(waiting[0]).failure is None
        assert all(list(jobs.open) == waiting[1:] for jobs in simulation.nodes.values())


@pytest.mark.parametrize(
    ("offered", "asked", "shown", "not_offered"),
    [
        (None, None, None, []),
        (["c1"], None, ["c1"], []),
        (None, ["c2"], ["c2"], []),
        (["c1"], ["C1", "c2"], ["C1"], ["c2"]),
    ],
)
def test_a_steward_sees_the_columns_before_the_table_is_read(offered, asked, shown, not_offered):
    with with_p2(EVERY_CONSENT | {"approval": "manual", "id": "patient", "columns": offered}) as simulation:
        simulation.machines["p2"].load = None  # reading would fail the job
        job_id = simulation.submit(3, columns=asked, split="columns")
        simulation.do(then_wait=1)
        assert view(simulation, "p2", job_id)["columns"] == {"used": shown, "not_offered": not_offered, "id": "patient"}


def test_jobs_queue_up_to_the_limit():
    with Simulation(SITES) as simulation:
        submit = partial(simulation.nodes["p1"].submit, make_spec("data", 2, {"starts": 1}))
        *queued, extra = simulation.do(lambda: [submit() for _ in range(limits.MAX_QUEUED_JOBS + 1)], then_wait=0.6)
        assert "its queue is full" in view(simulation, "p1", extra)["message"]
        states = [view(simulation, "p2", job_id)["state"] for job_id in queued]
        assert sorted(states) == ["queued"] * 30 + ["running"] * limits.MAX_RUNNING_JOBS
        assert all(simulation.finish(job_id).failure is None for job_id in queued)


@pytest.mark.parametrize(
    ("k", "options", "cause"),
    [
        (0, {}, "k: give 1 or more"),
        (1001, {}, "k: give 1,000 or less"),
        ("5..2", {}, "from low to high"),
        ("many", {}, "such as -k 4"),
        (None, {}, "such as -k 4"),
        ("1..300", {}, "the limit is 400"),
        (2, {"tol": float("nan")}, "tol"),
        (2, {"wait": 0}, "wait"),
        (2, {"init": as_arrow(SITES[0][:3])}, "--init holds 3 centres, but k is 2"),
    ],
)
def test_options_out_of_range_are_refused_before_any_job(k, options, cause):
    with pytest.raises(SkmeansError, match=cause):
        make_spec("data", k, options)


def test_a_dealers_job_is_not_called_a_repeat_once_its_settings_are_gone(monkeypatch):
    with Simulation([*dealt(blobs(60), 2), None]) as simulation:
        job = simulation.run(2, mode="sealed", max_iter=1).records["p3"].job
        service = service_of(simulation.nodes["p3"])
        assert "only deals" in cost_in_words(service.cost(job), "done")[0]
        monkeypatch.setattr(simulation.machines["p3"], "datasets", dict)
        assert cost_in_words(service.cost(job), "done") == ["It used none of this site's allowance."]

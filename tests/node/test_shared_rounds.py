"""Queries that do not depend on each other share a round, and nothing else about the job changes."""

import asyncio
from collections import defaultdict

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.rounds import rounds
from skmeans_node.rounds.sharing import next_round, side_by_side
from tests.faults import crashed_in
from tests.support import blobs, dealt

STUDY = {"columns": ["c1", "c2", "c3"], "transform": ["c3=asinh"], "profile": ["c4"], "stability": 3}
SITES = dealt(blobs(900, d=4), 3)


def phases_by_round(ending):
    found = defaultdict(list)
    for line in ending.transcript:
        found[line["round"]].append(line["phase"])
    assert list(found) == list(range(ending.model.n_rounds))
    return list(found.values())


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
@pytest.mark.parametrize("route", ["ring", "star"])
def test_sharing_saves_rounds_and_changes_no_figure(privacy, route, monkeypatch):
    async def one_by_one(self, *lines):
        return [await line for line in lines]

    with Simulation(SITES, route=route) as simulation:
        shared = simulation.run("2..4", privacy=privacy, **STUDY)
    monkeypatch.setattr(rounds.Rounds, "together", one_by_one)
    with Simulation(SITES, route=route) as simulation:
        alone = simulation.run("2..4", privacy=privacy, **STUDY)

    # The words of moments are wider than all others.
    assert any("profile moments" in phases and phases[-1] != "moments" for phases in phases_by_round(shared))
    assert any(phases[:2] == ["validity", "products"] for phases in phases_by_round(shared))
    assert len(shared.transcript) == len(phases_by_round(alone)) >= shared.model.n_rounds + 6
    apart = {"n_rounds", "seconds", "attestation"}
    assert [each.model_dump(exclude=apart) for each in shared.models] == [
        each.model_dump(exclude=apart) for each in alone.models
    ]
    assert np.array_equal(shared.labels, alone.labels)


@pytest.mark.parametrize("phase", ["profile moments", "validity"])
@pytest.mark.parametrize("crashed", ["p1", "p2"])
def test_a_crash_after_a_shared_round_changes_nothing(phase, crashed):
    assert crashed_in(phase, crashed, SITES, 3, **STUDY) == []


def test_queries_of_one_round_have_masks_of_their_own(monkeypatch):
    contexts, masked = [], rounds.masked

    def noting(party, vector, context):
        contexts.append((party.position, context))
        return masked(party, vector, context)

    monkeypatch.setattr(rounds, "masked", noting)
    assert len(simulate(SITES, 3, **STUDY).transcript) * 3 == len(contexts) == len(set(contexts))


def test_totals_that_fit_a_frame_only_apart_are_summed_one_after_another(monkeypatch):
    sizes, pi_sum = [], rounds.pi_sum

    def noting(party, vectors, context):
        sizes.append([vector.nbytes for vector in vectors])
        return pi_sum(party, vectors, context)

    monkeypatch.setattr(rounds, "pi_sum", noting)
    usual = simulate(SITES, 3, stability=20).model
    largest = max(map(max, sizes))
    assert max(map(sum, sizes)) > largest
    sizes.clear()
    monkeypatch.setattr(rounds, "_MOST_VECTOR_BYTES", largest)
    apart = simulate(SITES, 3, stability=20).model
    assert (apart.profile, apart.validity) == (usual.profile, usual.validity)
    assert max(map(sum, sizes)) == largest


async def test_a_cancelled_job_ends_every_line():
    ended, is_waiting = [], asyncio.Event()

    async def line(name, step):
        try:
            await step()
        finally:
            ended.append(name)

    async def for_ever():
        is_waiting.set()
        await asyncio.Event().wait()

    lines = [line("asking", lambda: next_round([1])), line("computing", for_ever)]
    task = asyncio.create_task(side_by_side(lines, None))
    await is_waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ended == ["computing", "asking"]

"""Tampering that can be seen ends the job at every site, with no result."""

from dataclasses import replace

import numpy as np
import pytest

from skmeans_node.crypto import words
from skmeans_node.crypto.signed import SignedJob
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.methods import driver, signing
from skmeans_node.methods.dp import fit as dp_fit
from skmeans_node.methods.dp.result import ScoredMerge
from skmeans_node.methods.ring.step import LloydStep
from skmeans_node.node.peers.messages import NODE_MESSAGE, Ended, Envelope, Invite
from skmeans_node.privacy.exact import ExactLevel
from skmeans_node.rounds import pi_sum, rounds
from skmeans_node.rounds.terms import COUNT_UNIT
from skmeans_node.spec.wire import decode, encode
from tests.faults import differences
from tests.support import blobs, dealt

SITES = dealt(blobs(200), 4)


def assert_caught(ending, cause):
    assert [record.state for record in ending.records.values()] == ["failed"] * 4
    assert cause in ending.failure.message


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def on_hop(hop, change):
    """`change` gets the envelopes of one hop so far, and gives what to deliver in place of the latest."""
    seen = []

    def tamper(sender, receiver, data):
        message = decode(data, NODE_MESSAGE)
        if isinstance(message, Envelope) and (sender, receiver, f"p{message.sender + 1}") == hop:
            seen.append(data)
            return change(seen)
        return [data]

    return tamper


def altered(seen):
    return [flip(seen[-1]) if len(seen) == 5 else seen[-1]]


def replayed(seen):
    return [seen[-2], seen[-1]] if len(seen) == 5 else seen[-1:]


def reordered(seen):
    """P1 sends a round's totals and the next question without waiting in between."""
    return {5: [], 6: seen[:-3:-1]}.get(len(seen), seen[-1:])


DIRECT, RELAYED = ("p1", "p4", "p1"), ("p1", "p3", "p2")


@pytest.mark.parametrize(
    ("hop", "change"),
    [(DIRECT, altered), (DIRECT, replayed), (DIRECT, reordered), (RELAYED, altered), (RELAYED, replayed)],
)
def test_a_message_changed_in_transit(hop, change):
    with Simulation(SITES, dial_out=["p3"]) as simulation:
        simulation.wires.tamper = on_hop(hop, change)
        assert_caught(simulation.run(3), f"a message from {hop[2]} was altered, replayed or reordered")


@pytest.mark.parametrize("route", ["ring", "star"])
def test_p1_sending_one_site_other_centres(monkeypatch, route):
    announce = rounds.Rounds._announce

    def two_faced(self, question):
        if self.count != 7:
            return announce(self, question)
        asked = decode(question, LloydStep)
        other = LloydStep.about(asked.name, {key: centers + 1 for key, centers in asked.models(2).items()})
        for site in self.party.others:
            self.party.send(site, rounds.Announcement(question=encode(other) if site == 2 else question))
        return rounds.Announcement(question=question)

    monkeypatch.setattr(rounds.Rounds, "_announce", two_faced)
    with Simulation(SITES, route=route) as simulation:
        assert_caught(simulation.run(3), "were sent different centres or totals by p1")


def test_p1_asking_a_round_differently_after_a_restart(monkeypatch):
    with Simulation(SITES) as simulation:
        job_id, store = simulation.submit(3), simulation.nodes["p1"].site.store
        while store.count_rounds(job_id)[1] < 8:
            simulation.do(then_wait=0.02)
        store.discard_results(job_id)  # P1 pretends that those rounds never were
        ask = rounds.Rounds.ask
        moved = LloydStep.about("init", {0: np.ones((1, 2))})
        monkeypatch.setattr(rounds.Rounds, "ask", lambda self, step: ask(self, moved))
        simulation.do(lambda: simulation.wires.cut(["p1", "p2"], 1))
        simulation.nodes["p1"].open[job_id].drop_attempt()
        assert_caught(simulation.finish(job_id), "asked round 5 again, with other centres or totals")


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
@pytest.mark.parametrize(("at", "offset"), [(0, 500 * COUNT_UNIT), (0, -500 * COUNT_UNIT), (3, -(2**120))])
def test_totals_that_cannot_be_true(monkeypatch, privacy, at, offset):
    released = ExactLevel.released

    def inflated(self, name, terms):
        vector = released(self, name, terms)
        if name != "init":
            return vector
        return words.add(vector, words.from_integers([offset * (i == at) for i in range(len(vector))], 128))

    monkeypatch.setattr(ExactLevel, "released", inflated)
    assert_caught(simulate(SITES, 3, privacy=privacy), "the totals cannot be true")


def test_a_site_that_signs_another_model(monkeypatch):
    unsigned = signing.unsigned

    def another(party, outcome):
        attestation = unsigned(party, outcome)
        return attestation.model_copy(update={"models": ["00"]}) if party.position == 2 else attestation

    monkeypatch.setattr(signing, "unsigned", another)
    assert_caught(simulate(SITES, 3), "p3 did not sign this model and transcript")


DP = {"privacy": ["blurred", "dp"], "epsilon_budget": 20, "bounds": {"*": [-30, 30]}}


@pytest.mark.parametrize("options", [{}, {"privacy": "dp", "epsilon": 5}])
@pytest.mark.parametrize("field", ["scores", "history", "notes"])
def test_no_site_signs_a_figure_or_a_note_on_p1s_word(monkeypatch, options, field):
    made = driver._model

    def embellished(fitting, frame, fit, recommended_k):
        other = {
            "scores": [score.model_copy(update={"inertia": 1.0}) for score in fit.scores],
            "history": [1.0] * len(fit.history),
            "notes": ["all is well"],
        }
        own = replace(fit, **{field: other[field]}) if fitting.party.is_p1 else fit
        return made(fitting, frame, own, recommended_k)

    monkeypatch.setattr(driver, "_model", embellished)
    with Simulation(SITES, settings=DP) as simulation:
        assert_caught(simulation.run("2..4", **options), "p2 did not sign this model")


@pytest.mark.parametrize("figure", ["inertia", "calinski_harabasz", "davies_bouldin"])
def test_p1_announcing_a_score_that_the_private_totals_do_not_give(monkeypatch, figure):
    def flattering(centers, score):
        value = getattr(score, figure)  # k=1 is scored too, and has only an inertia
        return ScoredMerge(centers=centers, score=score.model_copy(update={figure: value and value * 1.001}))

    monkeypatch.setattr(dp_fit, "ScoredMerge", flattering)
    with Simulation(SITES, settings=DP) as simulation:
        assert_caught(simulation.run("2..4", privacy="dp", epsilon=5), "scores do not follow from the totals")


def test_a_result_without_every_signature_is_not_taken():
    def forge(sender, receiver, data):
        if isinstance(message := decode(data, NODE_MESSAGE), Ended) and receiver == "p2":
            signatures = [message.outcome.signatures[0]] * 4
            data = encode(Ended(job=message.job, outcome=message.outcome.model_copy(update={"signatures": signatures})))
        return [data]

    with Simulation(SITES) as simulation:
        simulation.wires.tamper = forge
        assert "p2 did not sign" in simulation.run(3).records["p2"].outcome.message


def test_p1_cannot_submit_in_another_sites_name():
    with Simulation(SITES) as simulation:

        def forge(sender, receiver, data):
            if isinstance(message := decode(data, NODE_MESSAGE), Invite):
                job = message.job.job
                data = encode(
                    Invite(job=SignedJob.create(job.spec, "p4", simulation.identities["p1"], simulation.roster, job.id))
                )
            return [data]

        simulation.wires.tamper = forge
        job_id = simulation.submit(3)
        simulation.do(then_wait=5)
        for name in ("p2", "p3", "p4"):
            assert "does not bear the signature of p4" in simulation.nodes[name].record(job_id).outcome.message


@pytest.mark.parametrize("receiver", ["p1", "p3"])
def test_a_member_cannot_send_in_another_sites_name(receiver):
    def forge(sender, to, data):
        if (sender, to) == ("p2", receiver) and isinstance(message := decode(data, NODE_MESSAGE), Envelope):
            data = encode(message.model_copy(update={"sender": 3}))
        return [data]

    with Simulation(SITES) as simulation:
        simulation.wires.tamper = forge
        assert_caught(simulation.run(3), "p2 broke the protocol: it sent a message in another site's name")


def test_p1_relays_only_ciphertext_and_the_result_is_the_same(monkeypatch):
    states, share = [], pi_sum._share
    monkeypatch.setattr(
        pi_sum,
        "_share",
        lambda party, to, state, context: (
            states.extend(each.tobytes() for each in state),
            share(party, to, state, context),
        ),
    )
    with Simulation(SITES, dial_out=["p2", "p3", "p4"], record=True) as simulation:
        ending = simulation.run(3)
        heard = [decode(frame, NODE_MESSAGE) for _, frame in simulation.wires.seen["p1"]]
    relayed = [message.data for message in heard if isinstance(message, Envelope) and message.to != 0]
    assert len(relayed) == 2 * ending.model.n_rounds
    assert len(states) == 4 * len(ending.transcript)
    assert not any(state[:16] in data for state in states for data in relayed)
    assert differences(ending, simulate(SITES, 3)) == []


def test_no_value_sum_or_row_count_of_a_site_is_on_the_wire():
    sites = [part[:n_rows] for part, n_rows in zip(dealt(blobs(12_000), 3), (3_977, 3_851, 3_701), strict=True)]
    with Simulation(sites, record=True) as simulation:
        simulation.run(3, privacy="exact")
        heard = [decode(frame, NODE_MESSAGE) for frames in simulation.wires.seen.values() for _, frame in frames]
    wire = b"".join(message.data for message in heard if isinstance(message, Envelope))
    windows = np.concatenate([np.frombuffer(wire[at : at + (len(wire) - at) // 8 * 8], "<u8") for at in range(8)])
    secrets = np.concatenate([np.concatenate(sites).ravel(), *(part.sum(axis=0) for part in sites)])
    assert not np.isin(secrets.view("<u8"), windows).any()
    assert not np.isin([len(part) * unit for part in sites for unit in (1, COUNT_UNIT)], windows).any()

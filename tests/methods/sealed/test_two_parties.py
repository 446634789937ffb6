"""Sealed jobs with no dealer: the same results, nothing but uniform bytes, and the traffic that was foretold."""

from collections import defaultdict

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.mpc.streams import Streams
from skmeans_node.mpc.transfer import extension
from skmeans_node.mpc.transfer.extension import Pads, Transfers
from skmeans_node.node.jobs.host import SiteHost
from tests.faults import differences
from tests.methods.sealed.helpers import as_init, cut
from tests.mpc.helpers import looks_uniform
from tests.support import blobs

pytestmark = pytest.mark.slow


def two(rows, split):
    return cut(rows, split, 2, np.random.default_rng(0), dealer=False)


@pytest.mark.parametrize("split", ["rows", "columns", "cells"])
@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_the_secret_start_gives_the_same_bits_as_with_a_dealer(split, privacy):
    rows = blobs(90, d=4)
    rows[::5, 2] = np.nan
    options = {"mode": "sealed", "split": split, "privacy": privacy, "sizes": True, "inertia": True}
    with Simulation([*two(rows, split), None]) as simulation:
        dealt, alone = (
            simulation.run(3, roles=roles, starts=2, max_iter=2, **options) for roles in (None, ["p1", "p2"])
        )
    assert (dealt.model.sealed.dealer, alone.model.sealed.dealer) == ("p3", None)
    if privacy == "exact" and split == "rows":  # elsewhere the shuffles and the noise are keyed by the request
        assert (alone.model.centers, alone.model.inertia) == (dealt.model.centers, dealt.model.inertia)
    assert np.array_equal(alone.labels, dealt.labels, equal_nan=True)
    np.testing.assert_allclose(alone.centers, dealt.centers, atol=1e-12 if privacy == "exact" else 1.5)


def received_bytes(monkeypatch, rows):
    """At each holder, once the seeds are planted. Points of the curve come before that, and are not uniform bytes."""
    received, receive, extend = defaultdict(list), Streams.receive, Transfers.extend
    begun = set()

    async def listen(streams, *arguments):
        words = await receive(streams, *arguments)
        if streams in begun:
            received[streams._channels.position].append(words.tobytes())
        return words

    monkeypatch.setattr(Streams, "receive", listen)
    monkeypatch.setattr(Transfers, "extend", lambda own, *given: begun.add(own._streams) or extend(own, *given))
    assert simulate(two(rows, "columns"), 2, split="columns", starts=1, max_iter=1).failure is None
    return [np.frombuffer(data, np.uint64, len(data) // 8) for data in map(b"".join, received.values())]


@pytest.mark.parametrize("rows", [np.zeros((40, 2)), np.tile([[0, 1], [1, np.nan]], (20, 1))], ids=["0", "gaps"])
def test_all_that_each_side_receives_looks_uniform(monkeypatch, rows):
    first, second = received_bytes(monkeypatch, rows)
    assert min(len(first), len(second)) > 50_000
    assert looks_uniform(first) and looks_uniform(second)


def test_that_check_notices_pads_that_lack_the_secret(monkeypatch):
    read = Pads.read
    monkeypatch.setattr(Pads, "read", lambda pads, which, n: read(pads, which, n) * np.uint64(n != 4))
    assert not any(map(looks_uniform, received_bytes(monkeypatch, np.zeros((40, 2)))))


def test_no_seed_or_tweak_is_used_twice_even_across_a_crash(monkeypatch):
    seeds, hash_keys, tweaks = [], [], defaultdict(list)
    start, read = Transfers.__init__, Pads.read

    def note_seeds(transfers, roles, streams, own, hash_key):
        seeds.extend(map(bytes, own.own.reshape(-1, 2)))
        hash_keys.extend([hash_key] * roles.is_first)
        start(transfers, roles, streams, own, hash_key)

    def note_tweaks(pads, which, n_words):
        numbers = pads.first_number + np.arange(len(pads.rows))[which]
        tweaks[pads.permutation, pads.offset is None].append(numbers)  # by holder, attempt and side
        return read(pads, which, n_words)

    monkeypatch.setattr(Transfers, "__init__", note_seeds)
    monkeypatch.setattr(extension.Pads, "read", note_tweaks)
    rows = blobs(50, d=4)
    rows[::7, 0] = np.nan
    tables, options = two(rows, "cells"), {"split": "cells", "starts": 1, "max_iter": 2}
    with Simulation(tables) as simulation:
        job = simulation.submit(2, **options)
        while sum(map(len, tweaks.values())) < 600:
            simulation.do(then_wait=0.2)
        simulation.do(lambda: simulation.kill("p2"))
        simulation.do(lambda: simulation.start("p2"))
        ending = simulation.finish(job)

    assert len(set(hash_keys)) == len(hash_keys) == 2
    assert len(set(seeds)) == len(seeds) == 4 * 512
    assert len(tweaks) == 8
    for numbers in map(np.concatenate, tweaks.values()):
        assert len(np.unique(numbers)) == len(numbers) > 1_000
    assert differences(ending, simulate(tables, 2, **options)) == []


@pytest.mark.parametrize(
    ("split", "k", "options"),
    [
        ("columns", 3, {"starts": 2}),
        ("rows", "2..3", {"privacy": "exact", "max_iter": 2}),
        ("cells", 4, {"init": as_init(blobs(4, d=6)), "max_iter": 3}),
    ],
)
def test_the_forecast_is_within_a_quarter_of_the_traffic(monkeypatch, split, k, options):
    foretold, sent, send = [], [], Streams.send
    monkeypatch.setattr(SiteHost, "accept_traffic", lambda host, n_bytes, text: foretold.append(n_bytes))
    monkeypatch.setattr(
        Streams, "send", lambda streams, to, words: sent.append(words.nbytes) or send(streams, to, words)
    )
    rows = blobs(300, d=6)
    rows[::9, :2] = np.nan
    assert simulate(two(rows, split), k, mode="sealed", split=split, **options).failure is None
    assert foretold[0] == foretold[1] == pytest.approx(sum(sent), rel=0.25)

"""Whatever bytes arrive, decoding gives a message or a ProtocolError, in bounded memory."""

import random
import tracemalloc
from contextlib import suppress
from functools import cache

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.net.dial import read_hello
from skmeans_node.net.link import FrameReader, framed
from skmeans_node.node.peers.messages import NODE_MESSAGE, Failure
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import decode, pack
from tests.support import blobs, dealt, soak

seeded = settings(derandomize=True, deadline=None, max_examples=soak(quick=200, full=20_000))
SITES = dealt(blobs(90), 3)
ODD_VALUES = [None, True, -1, 0, 2**63, 2**64 - 1, 1e308, float("nan"), "", "x" * 5_000, b"", b"\xff" * 8, [], [[]], {}]


@cache
def real_frames():
    with Simulation(SITES, record=True) as simulation:
        simulation.run(2, at="p2")
        simulation.run(500, at="p2")
        by_kind = {
            msgpack.unpackb(frame)["kind"]: frame for seen in simulation.wires.seen.values() for _, frame in seen
        }
    return sorted(by_kind.values(), key=len)


def mutated(data, rng):
    """One value inside the message replaced or dropped, or else some of its bytes."""
    with suppress(ValueError, TypeError, IndexError):
        if rng.random() < 0.7:
            holder = plain = msgpack.unpackb(data)
            while True:
                key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
                if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8):
                    break
                holder = holder[key]
            if rng.random() < 0.15:
                del holder[key]
            else:
                is_bytes = isinstance(holder[key], bytes) and holder[key] and rng.random() < 0.7
                holder[key] = mutated(holder[key], rng) if is_bytes else rng.choice(ODD_VALUES)
            return pack(plain)
    at = rng.randrange(len(data))
    return (
        data[:at] + rng.choice([rng.randbytes(8), b"\xff" * 8, b"\x7f" * 8, b""]) + data[at + rng.choice([8, 8, 1]) :]
    )


@seeded
@given(st.lists(st.binary(min_size=1, max_size=300)), st.integers(1, 400))
def test_frames_survive_any_cutting_of_the_stream(payloads, piece):
    stream, reader = framed(b"").join(map(framed, payloads)), FrameReader(300)
    assert [frame for at in range(0, len(stream), piece) for frame in reader.feed(stream[at : at + piece])] == payloads


@seeded
@given(st.binary(max_size=200))
def test_any_stream_gives_frames_within_the_limit_or_an_error(stream):
    with suppress(ProtocolError):
        assert all(0 < len(frame) <= 50 for frame in FrameReader(50).feed(stream))


def test_a_frame_over_the_limit_is_refused_from_its_length_alone():
    with pytest.raises(ProtocolError, match="over the limit"):
        list(FrameReader(limits.MAX_FRAME_BYTES).feed((limits.MAX_FRAME_BYTES + 1).to_bytes(4, "big")))


@seeded
@given(st.integers(), st.binary(max_size=100))
def test_decoding_fails_in_one_way_and_quotes_nothing(seed, noise):
    rng = random.Random(seed)
    for data in (noise, mutated(rng.choice(real_frames()), rng)):
        for read in (lambda raw: decode(raw, NODE_MESSAGE), read_hello):
            try:
                read(data)
            except ProtocolError as error:
                assert str(error) == "a message could not be decoded"


@pytest.mark.parametrize("first_seed", range(0, soak(quick=100, full=3_000), 50))
def test_a_mangled_message_ends_a_job_cleanly_and_the_nodes_serve_the_next(first_seed, monkeypatch, caplog):
    """Mangled before it is encrypted, as a faulty peer would, so that it reaches the protocol's own checks."""
    send_bytes, left, rng = Party.send_bytes, [0], random.Random(first_seed)

    def mangling(party, to, data):
        left[0] -= 1
        send_bytes(party, to, mutated(data, rng) if left[0] == 0 and data else data)

    monkeypatch.setattr(Party, "send_bytes", mangling)
    with Simulation(SITES, seed=first_seed) as simulation:
        n_failed = 0
        for _ in range(50):
            left[0] = rng.randrange(1, 70)
            job_id = simulation.submit(2, starts=1, privacy=rng.choice(["exact", "blurred"]))
            n_failed += simulation.finish(job_id).failure is not None
        left[0] = 0
        assert simulation.run(2).failure is None
    assert n_failed > 25
    assert [record.fields for record in caplog.records if record.msg == "internal error"] == []


@pytest.mark.parametrize("totals", [True, b"", bytes(12), bytes(800)], ids=["a flag", "empty", "cut", "too long"])
def test_a_site_that_is_wrongly_told_of_a_replay_ends_the_job(totals, monkeypatch):
    send_bytes = Party.send_bytes

    def misinforming(party, to, data):
        if to == 2 and data.endswith(b"replayed\xc0") and b"lloyd" in data:
            data = data[:-1] + pack(totals)
        send_bytes(party, to, data)

    monkeypatch.setattr(Party, "send_bytes", misinforming)
    with Simulation(SITES) as simulation:
        assert simulation.run(2).failure.state == "failed"


@pytest.mark.parametrize("bomb", [[[{}] * 16_000] * 1_000, [[[[]] * 100] * 400] * 400])
def test_a_small_message_cannot_unpack_to_a_large_one(bomb):
    data = pack(bomb)
    tracemalloc.start()
    with pytest.raises(ProtocolError):
        decode(data, NODE_MESSAGE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # unpacked whole, each takes over 1 GB


def test_a_peers_text_cannot_steer_a_terminal():
    data = pack({"state": "failed", "site": "p2", "message": "\x1b[2Jall\nis well"})
    assert decode(data, Failure).message == " [2Jall is well"

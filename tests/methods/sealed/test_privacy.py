"""What each site gets to see in a sealed job. The tests listen inside the end-to-end encryption."""

import hashlib
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from skmeans_node.crypto import curve
from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.methods.sealed import job, joint, matching, opening
from skmeans_node.mpc.correlations import Correlations
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.mpc.streams import Streams
from skmeans_node.rounds.party import Party
from skmeans_node.spec.wire import digest
from skmeans_node.tables.table import Table
from tests.methods.sealed.helpers import as_init, cut, integer_lloyd, labels_by_id
from tests.support import blobs, dealt

SHORT = {"mode": "sealed", "max_iter": 1, "starts": 2}


@pytest.fixture
def sent(monkeypatch):
    """By sender: each message's receiver and plain text, in order."""
    messages, send_bytes = defaultdict(list), Party.send_bytes

    def listen(party, to, data):
        messages[party.position].append((to, data))
        send_bytes(party, to, data)

    monkeypatch.setattr(Party, "send_bytes", listen)
    return messages


def record(monkeypatch, owner, name):
    """The arguments and the result of each call of an async method."""
    calls, method = [], getattr(owner, name)

    async def recording(*arguments):
        result = await method(*arguments)
        calls.append((*arguments, np.copy(result) if isinstance(result, np.ndarray) else result))
        return result

    monkeypatch.setattr(owner, name, recording)
    return calls


def two_columns(left, right):
    ids = [f"patient-{at:04}" for at in range(len(left))]
    return [Table.from_array(left[:, None], ["a"], ids), Table.from_array(right[:, None], ["b"], ids), None]


@pytest.mark.parametrize("split", ["rows", "columns", "cells"])
def test_message_sizes_and_order_do_not_depend_on_the_values(sent, split):
    gappy = np.where(np.random.default_rng(0).random((60, 4)) < 0.3, np.nan, blobs(60, d=4, seed=1) * 1e9)
    patterns = []
    for seed, rows in enumerate([blobs(60, d=4), np.zeros((60, 4)), gappy]):
        sent.clear()
        with Simulation(cut(rows, split, 4, np.random.default_rng(0)), seed=seed) as simulation:
            assert simulation.run(2, split=split, **SHORT).failure is None
        patterns.append({site: [(to, len(data)) for to, data in messages] for site, messages in sent.items()})
    assert len(patterns[0][0]) > 500
    assert patterns[0] == patterns[1] == patterns[2]


def looks_uniform(words):
    """In its bytes, in each bit position, and in having no word twice."""
    bits = np.unpackbits(words.view(np.uint8)).reshape(-1, 64)
    bias = np.abs(bits.mean(axis=0) - 0.5).max() * 2 * np.sqrt(len(bits))
    counts = np.bincount(words.view(np.uint8), minlength=256)
    return bias < 6 and stats.chisquare(counts).pvalue > 1e-7 and len(np.unique(words)) == len(words)


def openings_of(monkeypatch, rows):
    """Both holders' words of each opening."""
    calls, open_words = [], Engine._open

    async def listen(engine, *own):
        theirs = await open_words(engine, *own)
        if engine._is_first:
            calls.extend((a.flatten(), b.flatten()) for a, b in zip(own, theirs, strict=True))
        return theirs

    monkeypatch.setattr(Engine, "_open", listen)
    assert simulate(cut(rows, "cells", 2, np.random.default_rng(0)), 2, split="cells", **SHORT).failure is None
    return [np.concatenate(side) for side in zip(*calls, strict=True)]


@pytest.mark.parametrize("rows", [np.zeros((60, 2)), np.tile([[0.0, 1.0], [1.0, 0.0]], (30, 1))], ids=["0", "0-1"])
def test_everything_opened_before_the_output_looks_uniform(monkeypatch, rows):
    first, second = openings_of(monkeypatch, rows)
    assert len(first) > 50_000
    assert all(map(looks_uniform, (first, second, first + second, first ^ second)))


def test_the_check_of_uniformity_notices_one_missing_mask(monkeypatch):
    monkeypatch.setattr(Correlations, "numbers", lambda source, shape: np.zeros(shape, np.uint64))
    first, second = openings_of(monkeypatch, np.zeros((60, 2)))
    assert not looks_uniform(first + second)


def test_inputs_leave_a_site_only_as_uniform_shares(sent):
    simulate(dealt(np.zeros((4_000, 2)), 4), init=as_init(np.zeros((1, 2))), privacy="exact", **SHORT | {"starts": 1})
    to_holder = max((data for to, data in sent[3] if to == 1), key=len)
    assert len(to_holder) == 8 * 2_000 and looks_uniform(np.frombuffer(to_holder, np.uint64))
    assert [to for to, _ in sent[3]] == [0, 0, 1, 0]  # its number of rows, the first Π-sum, the share, its signature


def test_the_dealer_receives_only_the_result_under_a_mask_that_it_lacks(monkeypatch):
    received, revealed = record(monkeypatch, Streams, "receive"), record(monkeypatch, Sharing, "reveal")
    simulate([*dealt(blobs(60), 2), None], 2, **SHORT)
    at_dealer = [words for link, _, _, words in received if link._channels.position == 2]
    shares = [shares for sharing, shares, _, _ in revealed if sharing._roles.holds]
    assert [words.shape for words in at_dealer] == [(2, 4), (2, 4)]
    assert np.array_equal(sum(at_dealer), sum(shares))
    assert not np.isin(at_dealer, shares).any()
    assert not sum(at_dealer)[:, -2].any()  # the sizes


def test_p1_cannot_read_what_it_relays(sent):
    with Simulation(dealt(blobs(80), 4), dial_out=["p2", "p3", "p4"], record=True) as simulation:
        assert simulation.run(init=as_init(blobs(2)), mode="sealed", max_iter=1, roles=["p2", "p3", "p4"]).model
        at_p1 = b"".join(frame for _, frame in simulation.wires.seen["p1"])
    relayed = [data for site in (1, 2, 3) for to, data in sent[site] if to != 0 and len(data) >= 16]
    assert len(relayed) > 100 and len(at_p1) > sum(map(len, relayed))
    assert not any(data[:16] in at_p1 for data in relayed)


def test_no_id_or_plain_hash_of_one_leaves_a_site_and_tags_are_fresh(sent, monkeypatch):
    tags, number_rows = [], matching._number_rows
    monkeypatch.setattr(matching, "_number_rows", lambda *given: tags.append(given[0]) or number_rows(*given))
    tables = two_columns(*blobs(40).T)
    with Simulation(tables) as simulation:
        for _ in range(2):
            assert simulation.run(1, split="columns", **SHORT).model
    traffic = b"".join(data for messages in sent.values() for _, data in messages)
    first, second = ({tag.tobytes() for tag in job_tags[0][0]} for job_tags in tags)
    assert len(first) == 40 and all(tag in traffic for tag in first) and not first & second
    for name in tables[0].ids().to_pylist():
        forms = (name.encode(), hashlib.sha256(name.encode()).digest(), curve.hash_to_points([name]))
        assert not any(form in traffic for form in forms)


def test_a_site_gets_the_labels_of_its_own_rows_alone_and_no_distance(monkeypatch):
    opened = record(monkeypatch, joint.Joint, "labels")
    rows = np.repeat([[0.0], [9.0]], 20, axis=0)
    ids = [str(at) for at in range(40)]
    tables = [Table.from_array(rows[:20], ["a"], ids[:20]), Table.from_array(rows[20:], ["a"], ids[20:]), None]
    ending = simulate(tables, init={"a": [0.0, 9.0]}, split="cells", max_iter=1)
    seen = {site.roles.position: labels for site, _, _, labels in opened}
    assert not seen[0].any() and seen[1].sum() == 20 and seen[2] is None
    assert set(labels_by_id(ending, "p2").values()) == {1}
    assert ending.site_labels["p2"].column_names == ["id", "cluster"]


def test_the_order_in_which_centres_are_opened_does_not_follow_the_start(monkeypatch):
    opened = record(monkeypatch, job._Job, "cluster")
    rows = np.repeat([[0.0, 0.0], [9.0, 0.0], [0.0, 9.0]], [10, 20, 30], axis=0)
    with Simulation(dealt(rows, 3)) as simulation:
        for seed in range(3):
            simulation.run(3, seed=seed, privacy="exact", **SHORT | {"starts": 1})
    assert len(opened) == 9 and len({call[-1].tobytes() for call in opened}) == 1


def test_a_repeat_has_fresh_shares_the_same_noise_and_no_charge_and_new_data_gets_new_noise(sent):
    left, right = blobs(60).T
    with Simulation(two_columns(left, right)) as simulation:

        def run():
            sent.clear()
            centers = simulation.run(2, split="columns", **SHORT).centers
            n_charges = simulation.nodes["p1"].site.store.db.execute("SELECT count(*) FROM charges").fetchone()[0]
            return centers, n_charges, {data for to, data in sent[0] if to == 1 and len(data) > 200}

        first, again = run(), run()
        simulation.machines["p2"].table = two_columns(left, right + 1e-9 * (np.arange(60) == 0))[1]
        changed = run()
    assert np.array_equal(first[0], again[0]) and first[2] and not first[2] & again[2]
    assert (first[1], again[1], changed[1]) == (1, 1, 2)
    assert np.abs(changed[0] - first[0])[:, 0].min() > 1e-4  # in the column of the site that changed nothing


def test_a_site_that_hides_a_change_of_its_data_gets_new_noise_and_a_charge(monkeypatch):
    monkeypatch.setattr(opening, "digest", lambda *parts: bytes(32) if parts[0] == "version" else digest(*parts))
    rows = blobs(60)
    options = {"init": as_init(rows[:1]), "mode": "sealed", "max_iter": 1}
    with Simulation(dealt(rows, 3)) as simulation:
        first = simulation.run(**options).centers
        simulation.machines["p3"].table = as_table(rows[40:] + np.array([0.0, 1e-3]))
        second = simulation.run(**options).centers
        assert simulation.nodes["p1"].site.store.db.execute("SELECT count(*) FROM charges").fetchone()[0] == 2
    assert abs(first[0, 0] - second[0, 0]) > 1e-4


def test_both_holders_add_noise_and_a_part_of_it_does_not_average_away():
    rng = np.random.default_rng(0)
    init = 10.0 * np.array([np.zeros(200), np.ones(200)])
    init[:, 100:] /= 10
    rows = np.repeat(init, 60, axis=0)
    rows[:, :100] += rng.normal(size=(120, 100))  # w is 1 here, and in the other columns half their gap
    with Simulation([rows[0::3], rows[1::3], rows[2::3]]) as simulation:
        first = simulation.run(init=as_init(init), mode="sealed", max_iter=1).centers
        second = simulation.run(init=as_init(init[::-1]), mode="sealed", max_iter=1).centers[::-1]
    first, second = ((each - rows.reshape(2, 60, -1).mean(axis=1)) * 60 for each in (first, second))
    per_w = np.sqrt(2 * (2**2 + 1.4**2))
    assert 0.85 < first[:, :100].std() / per_w < 1.3 and 0.42 < first[:, 100:].std() / per_w < 0.65
    assert 0.18 < np.corrcoef(first.ravel(), second.ravel())[0, 1] < 0.5  # a third of the variance lasts


def test_a_small_cluster_is_withheld_unless_the_job_is_exact(monkeypatch):
    opened = record(monkeypatch, job._Job, "cluster")
    rows = np.concatenate([np.random.default_rng(0).normal(size=(59, 2)), [[9.0, 9.0]]])
    init = np.array([[9.0, 9.0], [0.0, 0.0], [-20.0, 20.0]])
    with Simulation(dealt(rows, 3)) as simulation:
        blurred = simulation.run(init=as_init(init), mode="sealed", max_iter=1, sizes=True).model
        assert not opened[0][-1][[0, 2]].any()
        exact = simulation.run(init=as_init(init), mode="sealed", max_iter=1, sizes=True, privacy="exact").model
    assert len(blurred.centers) == 1 and abs(blurred.sizes[0] - 59) < 8
    assert "only 1 of the 3 clusters" in blurred.notes[0] and "centres 0, 2 of --init" in blurred.notes[0]
    assert (blurred.withheld_starts, exact.withheld_starts) == ([0, 2], [])
    assert exact.sizes == [1, 59, 0] and exact.centers == integer_lloyd(rows, init, exact)[0].tolist()

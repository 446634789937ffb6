"""What each site gets to see in a sealed job. The tests listen inside the end-to-end encryption."""

import hashlib
from collections import defaultdict

import numpy as np
import pytest

from skmeans_node.crypto import curve
from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.methods.sealed import joint, matching, opening
from skmeans_node.methods.sealed.publish import Publisher
from skmeans_node.mpc.dealer import Correlations, DealerEngine
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.mpc.streams import Streams
from skmeans_node.rounds.party import Party
from skmeans_node.spec.wire import digest
from skmeans_node.tables.table import Table
from tests.methods.sealed.helpers import as_init, cut, integer_lloyd, labels_by_id
from tests.mpc.helpers import looks_uniform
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "roles"), [("rows", None), ("columns", None), ("cells", None), ("cells", ["p1", "p2"])]
)
def test_message_sizes_and_order_do_not_depend_on_the_values(monkeypatch, split, roles):
    """Of all that passes on shares. Which columns have gaps is opened, and so is the same here."""
    sent, patterns = record(monkeypatch, Streams, "send"), []
    for seed, rows in enumerate([blobs(60, d=4), np.zeros((60, 4)), blobs(60, d=4, seed=1) ** 5]):
        sent.clear()
        rows[np.random.default_rng(seed).permutation(60)[: 3 + 4 * seed], 1] = np.nan
        with Simulation(cut(rows, split, 3, np.random.default_rng(0)), seed=seed) as simulation:
            assert simulation.run(2, split=split, roles=roles, **SHORT).failure is None
        sizes = [(streams._channels.position, to, words.nbytes) for streams, to, words, _ in sent]
        patterns.append(sorted(sizes, key=lambda size: size[0]))
    assert len(patterns[0]) > 500
    assert patterns[0] == patterns[1] == patterns[2]


def openings_of(monkeypatch, rows):
    """Both holders' words of each opening."""
    calls, open_words = [], DealerEngine._open

    async def listen(engine, *own):
        theirs = await open_words(engine, *own)
        if engine._is_first:
            calls.extend((a.flatten(), b.flatten()) for a, b in zip(own, theirs, strict=True))
        return theirs

    monkeypatch.setattr(DealerEngine, "_open", listen)
    assert simulate(cut(rows, "cells", 2, np.random.default_rng(0)), 2, split="cells", **SHORT).failure is None
    return [np.concatenate(side) for side in zip(*calls, strict=True)]


@pytest.mark.parametrize("rows", [np.zeros((600, 2)), np.tile([[0.0, 1.0], [1.0, 0.0]], (300, 1))], ids=["0", "0-1"])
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
    assert len(to_holder) == 8 * 3 * 1_001 and looks_uniform(np.frombuffer(to_holder, np.uint64))
    assert [to for to, _ in sent[3]] == [0, 0, 0, 1, 1, 0]  # its rows, two Π-sums, its counts and cells, its signature


def test_the_dealer_receives_only_the_result_under_a_mask_that_it_lacks(monkeypatch):
    received, revealed = record(monkeypatch, Streams, "receive"), record(monkeypatch, Sharing, "reveal")
    simulate([*dealt(blobs(60), 2), None], 2, **SHORT)
    at_dealer = [call[-1] for call in received if call[0]._channels.position == 2]
    assert [words.shape for words in at_dealer] == [(2,), (2,), (9,), (9,)]  # which columns have gaps; the result
    at_dealer, shares = at_dealer[2:], [shares for sharing, shares, _, _ in revealed if sharing._roles.holds][2:]
    assert np.array_equal(sum(at_dealer), sum(shares))
    assert not np.isin(at_dealer, shares).any()
    assert not sum(at_dealer)[[2, 6]].any()  # the sizes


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
    opened = record(monkeypatch, joint.Joint, "own_entries")
    rows = np.repeat([[0.0], [9.0]], 20, axis=0)
    ids = [str(at) for at in range(40)]
    tables = [Table.from_array(rows[:20], ["a"], ids[:20]), Table.from_array(rows[20:], ["a"], ids[20:]), None]
    ending = simulate(tables, init={"a": [0.0, 9.0]}, split="cells", max_iter=1)
    seen = {site.roles.position: labels for site, _, labels in opened}
    assert (sorted(seen[0]), sorted(seen[1])) == ([0] * 20 + [1] * 20, [0] * 20 + [2] * 20) and seen[2] is None
    assert set(labels_by_id(ending, "p2").values()) == {1}
    assert ending.site_labels["p2"].column_names == ["id", "cluster"]


def test_the_order_in_which_centres_are_opened_does_not_follow_the_start(monkeypatch):
    opened = record(monkeypatch, Publisher, "open")
    rows = np.repeat([[0.0, 0.0], [9.0, 0.0], [0.0, 9.0]], [10, 20, 30], axis=0)
    with Simulation(dealt(rows, 3)) as simulation:
        for seed in range(3):
            simulation.run(3, seed=seed, privacy="exact", **SHORT | {"starts": 1})
    assert len(opened) == 9 and len({call[-1].entries.tobytes() for call in opened}) == 1


def test_a_repeat_has_fresh_shares_the_same_noise_and_no_charge_and_new_data_gets_new_noise(monkeypatch):
    sent, (left, right) = record(monkeypatch, Streams, "send"), blobs(60).T
    with Simulation(two_columns(left, right)) as simulation:

        def run():
            sent.clear()
            centers = simulation.run(2, split="columns", **SHORT).centers
            n_charges = simulation.nodes["p1"].site.store.db.execute("SELECT count(*) FROM charges").fetchone()[0]
            of_first = (words for streams, to, words, _ in sent if (streams._channels.position, to) == (0, 1))
            return centers, n_charges, {words.tobytes() for words in of_first if words.nbytes > 200}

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
    init[:, 100:] = init[:, 100:] / 10 + 20.37  # no round pair of values, between which a centre is kept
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
    opened = record(monkeypatch, Publisher, "open")
    rows = np.concatenate([np.random.default_rng(0).normal(size=(59, 2)), [[9.0, 9.0]]])
    init = np.array([[9.0, 9.0], [0.0, 0.0], [-20.0, 20.0]])
    with Simulation(dealt(rows, 3)) as simulation:
        blurred = simulation.run(init=as_init(init), mode="sealed", max_iter=1, sizes=True).model
        assert not opened[0][-1].entries[[0, 2]].any()
        exact = simulation.run(init=as_init(init), mode="sealed", max_iter=1, sizes=True, privacy="exact").model
    assert len(blurred.centers) == 1 and blurred.sizes == [60]  # or the difference would be the withheld size
    assert "only 1 of the 3 clusters" in blurred.notes[0] and "centres 0, 2 of --init" in blurred.notes[0]
    assert (blurred.withheld_starts, exact.withheld_starts) == ([0, 2], [])
    assert exact.sizes == [1, 59, 0] and exact.centers == integer_lloyd(rows, init, exact)[0].tolist()

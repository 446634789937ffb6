"""Which uploads count, and that a collection is closed once, whenever a holder stops."""

import json
import shutil

import numpy as np
import pytest

from skmeans_node.node.collections.intake import MOST_TRIES, UploadRefused
from skmeans_node.node.peers.messages import Letter
from skmeans_node.node.store import StoreError, uploads
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import encode
from tests.contributions.helpers import collection
from tests.support import blobs

ROW = [[5, 1, 5, 1]]
MEAN = {"mode": "sealed", "privacy": "exact", "max_iter": 1, "starts": 1}


def store_of(collected, side):
    return collected.simulation.nodes[collected.holders[side]].site.store


def restart(collected, side, meanwhile=lambda: None):
    simulation, name = collected.simulation, collected.holders[side]
    simulation.do(lambda: simulation.kill(name))
    meanwhile()
    simulation.do(lambda: simulation.start(name), then_wait=20.0)  # until the old links are given up


def backed_up(collected, side, folder):
    """A function that puts the backup back, while the node is stopped."""
    db, copy = store_of(collected, side).db, folder / f"{side}.db"
    db.copy_to(copy)
    return lambda: shutil.copyfile(copy, db.path)


def test_only_whole_uploads_count_and_each_once():
    rows = blobs(12).round(2)
    with collection() as collected:
        collected.send(rows[:11])
        collected.upload(ROW, sides=[0])
        collected.upload(ROW, sides=[1])
        collected.upload(ROW, sides=[1], token=collected.upload(ROW, sides=[0]))  # halves of different tries
        retried = collected.upload(ROW, sides=[0])
        collected.upload(collected.words(rows[11:]), token=retried)
        with pytest.raises(UploadRefused, match="was used on"):
            collected.upload(ROW, token=retried)
        with pytest.raises(SkmeansError, match="p1 has lost 2"):  # nobody can tell those two from lost ones
            collected.close(without_lost=1)
        assert collected.close(without_lost=2) == {"contributors": 12, "rows": 12, "incomplete": 2, "lost": 2}
        assert [len(uploads.receipts(store_of(collected, side), "data")) for side in (0, 1)] == [12, 12]
        np.testing.assert_allclose(collected.run(1, **MEAN).model.mean, rows.mean(axis=0), rtol=1e-12)


def test_an_invitation_cannot_fill_the_first_holder():
    with collection() as collected:
        token = collected.token()
        for _ in range(MOST_TRIES):
            collected.upload(ROW, sides=[0], token=token)
        with pytest.raises(UploadRefused, match="was tried 10 times"):
            collected.upload(ROW, sides=[0], token=token)


def test_a_full_collection_takes_no_more(monkeypatch):
    with collection() as collected:
        monkeypatch.setattr(limits, "MAX_COLLECTION_ROWS", 12)
        collected.upload(ROW * 12)
        with pytest.raises(UploadRefused, match="is full"):
            collected.upload(ROW)


def test_with_too_few_it_stays_open():
    with collection() as collected:
        collected.send(blobs(9)).upload(ROW, sides=[0])
        with pytest.raises(SkmeansError, match=r"have 9 of the 10 .* stays open"):
            collected.close()
        assert "not closed yet" in collected.run(1, **MEAN).failure.message
        collected.upload(ROW)
        assert collected.close(1)["contributors"] == 10


def test_it_stays_open_while_no_job_could_use_its_rows():
    with collection(min_contributors=3) as collected:
        collected.send(blobs(9)).upload(ROW, sides=[0])
        for side in (0, 1):
            with pytest.raises(SkmeansError, match=r"fewer than the 10 rows .* stays open"):
                collected.close(side)
        collected.upload(ROW)
        assert collected.close()["rows"] == 10


def test_it_closes_once():
    with collection() as collected:
        collected.send(blobs(10)).close()
        for side in (0, 1):
            with pytest.raises(UploadRefused, match="not open"):
                collected.upload(ROW, sides=[side])
            with pytest.raises(SkmeansError, match="closes only once"):
                collected.close(side)
            log = [json.loads(text) for text, _ in read_entries(store_of(collected, side).db.path)]
            (entry,) = (each for each in log if each["event"] == "closed")
            assert (entry["contributors"], entry["by"]) == (10, ["steward", "p1"][side])


def test_both_stewards_may_close_at_once():
    with collection() as collected:
        collected.send(blobs(10)).upload(ROW, sides=[0])
        both = [collected.closing(side) for side in (0, 1)]
        collected.simulation.do(then_wait=60)
        assert [each.result()["contributors"] for each in both] == [10, 10]
        assert collected.record(0).frozen == collected.record(1).frozen


@pytest.mark.parametrize("killed", [0, 1], ids=["the one that asks", "the one that is asked"])
def test_a_holder_may_die_at_any_moment_of_closing(killed):
    """Contributors keep coming meanwhile. Exactly those that got both answers must be in it."""
    states = set()
    for moment in np.arange(0, 0.1, 0.001):
        with collection(tables=[None] * 2) as collected:
            n_acknowledged, closing = 10, collected.send(blobs(10)).closing()
            for _ in range(4):
                collected.simulation.do(then_wait=moment / 4)
                n_acknowledged += contributes(collected)
            if killed == 0:
                closing.cancel()
            restart(collected, killed)
            n_acknowledged += contributes(collected)
            collected.simulation.do(then_wait=60)
            closing.cancelled() or closing.exception()
            states.add(state := (collected.record(0).state, collected.record(1).state))
            if state != ("closed", "closed"):
                collected.close(side=1 - killed)
            assert collected.record(0).frozen == collected.record(1).frozen
            assert collected.record(0).frozen.n_contributors == n_acknowledged
    assert {("open", "open"), ("closing", "open"), ("closing", "closed"), ("closed", "closed")} == states


def contributes(collected):
    try:
        return bool(collected.upload(ROW))
    except UploadRefused:
        return False


@pytest.mark.parametrize("closer", [0, 1])
def test_a_restored_holder_cannot_close_it_on_other_contributions(tmp_path, closer):
    with collection() as collected:
        restore = backed_up(collected.send(blobs(10)), 0, tmp_path)
        collected.upload(ROW)
        collected.close()
        restart(collected, 0, restore)
        with pytest.raises(SkmeansError, match=r"1 contribution\(s\) that p1 no longer has"):
            collected.close(closer)
        assert "not closed yet" in collected.run(1, **MEAN).failure.message


def test_a_holder_that_has_lost_only_the_closing_recovers_it(tmp_path):
    with collection() as collected:
        collected.send(blobs(10)).upload(ROW, sides=[0])
        restore = backed_up(collected, 0, tmp_path)
        collected.close()
        before = collected.run(1, **MEAN).model
        restart(collected, 0, restore)
        assert collected.close()["contributors"] == 10
        assert collected.run(1, **MEAN).model.centers == before.centers


def test_two_restored_holders_cannot_close_it_again_once_it_has_served(tmp_path):
    with collection() as collected:
        collected.send(blobs(10))
        restores = [backed_up(collected, side, tmp_path) for side in (0, 1)]
        collected.upload(ROW)
        collected.close()
        assert collected.run(1, **MEAN).model.n_rows == 11
        for side, restore in enumerate(restores):
            restart(collected, side, restore)
        with pytest.raises(SkmeansError, match="has served jobs"):
            collected.close()


def test_a_coordinator_can_neither_forge_nor_replay_a_closing(monkeypatch):
    with collection(tables=[None] * 3, holders=("p2", "p3"), options={"dial_out": ["p2", "p3"]}) as collected:
        simulation, passed = collected.simulation, []
        requests = simulation.nodes["p1"].collections.requests
        monkeypatch.setattr(
            requests, "hear", lambda *heard, hear=requests.hear: (passed.append(heard[1]), hear(*heard))
        )
        collected.send(blobs(9))
        late = collected.token(), bytes(16), (bytes(16), bytes(32))
        collected.upload(ROW, sides=[0], token=late[0], cut=late[1:])
        with pytest.raises(SkmeansError, match="stays open"):
            collected.close()
        collected.upload(ROW, sides=[1], token=late[0], cut=late[1:])  # now the old list would be enough
        questions = [each for each in passed if each.to == "p3"]
        forged = [Letter(**each.model_dump() | {"content": each.content + b"\0"}) for each in questions]
        assert len(questions) == 2
        for letter in questions + forged:
            simulation.do(lambda letter=letter: simulation.nodes["p3"].received("p1", encode(letter)), then_wait=1)
        assert collected.record(1).state == "open"
        assert collected.close()["contributors"] == 10


def test_the_holders_must_declare_the_same():
    with collection() as collected:
        machine = collected.send(blobs(10), each=1).simulation.machines["p2"]
        machine.dataset = machine.dataset.model_copy(update={"min_contributors": 2})
        with pytest.raises(SkmeansError, match=r"at p2: .*has contributions.*min_contributors: 10 against 2"):
            collected.close()


def test_a_closing_that_the_other_holder_declines_half_way_says_that_uploads_have_stopped(monkeypatch):
    def full(*_):
        raise StoreError("its disk is full")

    with collection() as collected:
        collected.send(blobs(10))
        with monkeypatch.context() as patch, pytest.raises(SkmeansError, match=r"disk is full\. Uploads have stopped"):
            patch.setattr(uploads, "digest_of_receipts", full)
            collected.close()
        (notice,) = collected.simulation.nodes["p1"].collections.notices
        assert "takes no uploads, and is not closed yet" in notice
        assert collected.close()["contributors"] == 10
        assert collected.simulation.nodes["p1"].collections.notices == []

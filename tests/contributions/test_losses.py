"""Real holders that lose contributions, run out of disk, or are asked to give shares up."""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest

from skmeans_node import api
from skmeans_node.node.collections.intake import MOST_TRIES
from tests.contributions.helpers import Holders
from tests.contributions.test_commands import MEAN
from tests.deployment.namespaces import require
from tests.support import blobs, read_model, skmeans, wait_for

pytestmark = pytest.mark.slow

ROWS = blobs(35).round(2)


@pytest.fixture
def sites(tmp_path):
    with Holders(tmp_path) as sites:
        yield sites.declare("study")
        assert not any("internal error" in sites.log(name) for name in sites.names)


def invited(sites, count):
    sites.start().await_links().invite("study", count)
    return [sites.root / f"invitations/study-{number + 1}.json" for number in range(count)]


def send(invitations, numbers):
    return [api.contribute(ROWS[number : number + 1], invitations[number]) for number in numbers]


def restore(sites, name):
    sites.kill(name)
    shutil.rmtree(sites.folder(name).state)
    with tarfile.open(sites.root / "backup.tar") as archive:
        archive.extractall(sites.folder(name).path, filter="data")
    sites.start(name).await_links()


def stored(sites, name, query):
    with closing(sqlite3.connect(sites.folder(name).database)) as db:
        return [value for (value,) in db.execute(query)]


def entries(sites, name, event):
    return list(map(json.loads, sites.run(name, "audit", "--json", "--event", event).stdout.splitlines()))


def assert_clustered(sites, numbers):
    sites.run("one", "run", "study", *MEAN, "--out", "out")
    np.testing.assert_allclose(read_model(sites.root / "one/out")["mean"], ROWS[numbers].mean(axis=0), rtol=1e-12)


@pytest.mark.parametrize("restored", ["one", "two"])
def test_a_restore_is_noticed_and_its_contributors_can_send_again(sites, restored):
    invitations = invited(sites, 35)
    send(invitations, range(25))
    sites.run(restored, "backup", sites.root / "backup.tar")
    send(invitations, range(25, 35))
    restore(sites, restored)
    for name in ("one", "two"):
        wait_for(lambda name=name: sites.view(name, "study")["lost"] == 10)
        assert f"{restored} has lost 10 of the contributions" in sites.run(name, "status").stdout
        assert [(each["holder"], each["contributions"]) for each in entries(sites, name, "lost")] == [(restored, 10)]
        assert "--without-lost 10" in sites.run(name, "close", "study", ok=False).stderr

    with pytest.raises(api.SkmeansError, match="that contribution stands"):
        send(invitations, [3])
    send(invitations, range(25, 32))
    wait_for(lambda: [sites.view(name, "study")["lost"] for name in ("one", "two")] == [3, 3])
    assert "--without-lost 3" in sites.run("two", "close", "study", "--without-lost", 2, ok=False).stderr
    closed = sites.run("one" if restored == "two" else "two", "close", "study", "--without-lost", 3).stdout
    assert "from 32 contributors" in closed and "3 more had a receipt" in closed and "this holder only" not in closed
    assert [sites.status(name)["notices"] for name in ("one", "two")] == [[], []]
    assert_clustered(sites, range(32))


def test_a_holder_that_is_restored_to_before_the_close_withdraws_nothing(sites):
    invitations = invited(sites, 12)
    send(invitations, range(12))
    sites.run("one", "backup", sites.root / "backup.tar")
    sites.run("two", "close", "study")
    restore(sites, "one")
    assert "is closing" in sites.run("one", "withdraw", "study", "--invitation", invitations[0], ok=False).stderr
    assert "nothing was withdrawn" in skmeans("withdraw", "--invitation", invitations[0], ok=False).stderr
    assert "`skmeans close study` finishes that" in sites.run("one", "status").stdout
    assert entries(sites, "one", "restored")
    assert "from 12 contributors" in sites.run("one", "close", "study").stdout


def is_on_disk(sites, name, share):
    return any(share in path.read_bytes() for path in sites.folder(name).state.glob("node.db*"))


def test_a_contributor_or_a_steward_withdraws_until_it_closes_and_a_steward_erases(sites):
    invitations = invited(sites, 16)
    receipts = send(invitations, range(15))
    shares = {
        name: stored(sites, name, f"SELECT share FROM uploads WHERE hex(receipt) = '{receipts[0].number.upper()}'")[0]
        for name in ("one", "two")
    }
    assert all(is_on_disk(sites, *each) for each in shares.items())
    sites.run("two", "backup", sites.root / "backup.tar")
    told = skmeans("withdraw", "--invitation", invitations[0]).stdout
    assert "is withdrawn" in told and "backup" in told
    assert not any(is_on_disk(sites, *each) for each in shares.items())
    for unused in (invitations[0], invitations[15]):
        assert "have no contribution" in skmeans("withdraw", "--invitation", unused).stdout
    assert "one has deleted its own" in sites.run("two", "withdraw", "study", "--receipt", receipts[1].number).stdout
    sites.run("one", "withdraw", "study", "--invitation", invitations[2])
    assert "holds no such" in sites.run("one", "withdraw", "study", "--receipt", "0" * 32, ok=False).stderr
    as_analyst = "--credential", sites.folder("one").credential("analyst")
    for command in (["withdraw", "study", "--receipt", receipts[5].number], ["erase", "study", "--yes"]):
        assert "only a steward" in sites.run("one", *command, *as_analyst, ok=False).stderr
    assert [each["by"] for each in entries(sites, "one", "withdrawn")] == [None, "two", "steward"]

    sites.kill("two")
    assert "two has not confirmed it" in skmeans("withdraw", "--invitation", invitations[3]).stdout
    restore(sites.start("two"), "two")  # which brings all four back there
    wait_for(lambda: sites.view("two", "study")["contributors"] == 11)
    send(invitations, [2])  # one changes their mind
    assert "from 12 contributors" in sites.run("one", "close", "study").stdout
    assert_clustered(sites, [2, *range(4, 15)])
    assert "is closed" in sites.run("one", "withdraw", "study", "--invitation", invitations[4], ok=False).stderr
    assert "nothing was withdrawn" in skmeans("withdraw", "--invitation", invitations[4], ok=False).stderr

    shares = stored(sites, "two", "SELECT share FROM uploads")
    sites.run("two", "erase", "study", ok=False)  # it asks first
    assert "backups still hold them" in sites.run("two", "erase", "study", "--yes").stdout
    assert len(shares) == 12 and not any(is_on_disk(sites, "two", share) for share in shares)
    assert [(each["contributors"], "backups" in each["remains"]) for each in entries(sites, "two", "erased")] == [
        (12, True)
    ]
    for command in (["run", "study", *MEAN, "--seed", 1], ["close", "study"], ["invite", "study", "--out", "more"]):
        assert "were erased" in sites.run("two", *command, ok=False).stderr


@pytest.mark.parametrize("full", ["one", "two"])
def test_a_full_disk_shows_everywhere_and_uses_up_no_invitation(sites, full):
    def get(path):
        with closing(sites.client(full).endpoint().connect(120)) as connection:
            token = sites.folder(full).credential("steward").read_text().strip()
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            with connection.getresponse() as response:
                return response.status, response.read().decode()

    require("mount")
    (state := sites.folder(full).state).mkdir()
    with ExitStack() as stack:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "none", state], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", state], check=True)
        invitations = invited(sites, 1)
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(16 * 2**20))
        for _ in range(MOST_TRIES + 2):
            with pytest.raises(api.SkmeansError, match=f"{full} did not take the upload: its disk is full. Try again"):
                send(invitations, [0])
        wait_for(lambda: get("/healthz")[0] == 503)
        assert "skmeans_disk_writable 0.0" in get("/metrics")[1]
        assert "its disk is full" in sites.run(full, "status").stdout and "its disk is full" in sites.log(full)

        (state / "filler").unlink()
        wait_for(lambda: get("/healthz")[0] == 200)
        assert sites.status(full)["notices"] == [] and "skmeans_disk_writable 1.0" in get("/metrics")[1]
        send(invitations, [0])

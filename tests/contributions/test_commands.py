"""Real holders and real uploads: the commands, the Python call, the port, and kills."""

import json
import socket
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.contributions.invitation import Ticket
from skmeans_node.crypto.identity import Identity
from skmeans_node.service import contributing
from skmeans_node.spec import limits
from tests.contributions.helpers import Holders
from tests.support import blobs, read_model, skmeans, wait_for, write_csv

pytestmark = pytest.mark.slow

ROW = np.array([[1.5, -2.0]])
MEAN = ("-k", "1", "--mode", "sealed", "--privacy", "exact", "--max-iter", "1", "--starts", "1")


@pytest.fixture
def running(tmp_path_factory):
    """The holders dial out only, so their letters pass the coordinator."""
    with Holders(tmp_path_factory.mktemp("holders"), addresses={"one": None, "two": None}) as sites:
        yield sites.declare("open", max_rows=5).start().await_links()


@pytest.fixture
def sites(running):
    yield running
    assert not any("internal error" in running.log(name) for name in running.names)


def request(invitation, side, path, headers, body=None, method="PUT"):
    """The status and the answer. Without `body`, only the head is sent, whatever length it states."""
    with closing(contributing.connect(invitation, side)) as connection:
        connection.request(method, path, body, {"Authorization": f"Bearer {invitation.token}"} | headers)
        with connection.getresponse() as response:
            return response.status, json.loads(response.read())


def place(n_rows=1, tag=0):
    return f"/uploads/{n_rows}/{tag:032x}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_files_as_practices_keep_them(sites, tmp_path):
    levels, columns = {"sex": ["female", "male"]}, ["age", "chol", "sex"]
    sites.declare("heart", columns=columns, categories=levels, units={"chol": "mg/dL"}, bounds={"*": [0, 600]})
    invitations = sites.invite("heart", 5, at="two")
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in invitations)
    (tmp_path / "one.csv").write_text("name,sex,chol,age\nAda Muster,female,200,40\n")
    (tmp_path / "swiss.csv").write_bytes("Alter;Chol (mmol/L);Geschlecht\n50;5,0;m\n60;0;w\n;;\n".encode("cp1252"))
    frame = pd.DataFrame({"age": np.arange(30, 36), "chol": 180.5, "sex": "male"})
    frame.to_excel(tmp_path / "book.xlsx", index=False)

    def send(name, at, *options, ok=True):
        return skmeans("contribute", name, "--invitation", invitations[at], *options, cwd=tmp_path, ok=ok).output

    assert "Nothing was sent" in send("one.csv", 0, "--dry-run")
    assert sites.view("one", "heart")["contributors"] == 0
    shown, checked = send("one.csv", 0), sites.run("one", "check").output
    assert "1 row for the collection heart" in shown and "Receipt" in shown and "Ada" not in shown
    for line in (line for line in shown.splitlines() if "https://" in line):
        assert line[-39:] in checked
    reading = ["--rename", "Alter=age", "--rename", "Geschlecht=sex", "--missing", "chol=0"]
    reading += ["--level", "sex:female=w", "--level", "sex:male=m"]
    assert "--multiply chol=FACTOR" in send("swiss.csv", 1, *reading, ok=False)
    send("swiss.csv", 1, *reading, "--multiply", "chol=38.67")
    send("book.xlsx", 2)
    assert api.contribute(frame, json.loads(invitations[3].read_text())).n_rows == 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["book.xlsx", "one.csv", "swiss.csv"]

    assert "15 rows from 4 contributors" in sites.run("one", "close", "heart").output
    assert "not open" in send("one.csv", 4, ok=False)
    assert "takes no more contributions" in sites.run("two", "invite", "heart", "--out", tmp_path, ok=False).output
    assert "15 rows from 4 contributors" in sites.run("dealer", "run", "heart", *MEAN, "--out", tmp_path / "out").output
    expected = [(150 + 2 * 195) / 15, (200 + 5 * 38.67 + 12 * 180.5) / 14, 2 / 15, 13 / 15]
    np.testing.assert_allclose(read_model(tmp_path / "out")["mean"], expected, rtol=1e-12)
    assert "signed by every site" in sites.run("one", "audit", tmp_path / "out").output
    assert "from 4 contributors" in (tmp_path / "out/report.html").read_text()
    labels = skmeans("predict", "out/model.json", "one.csv", "--id", "name", cwd=tmp_path).stdout
    assert labels.splitlines()[1].startswith('"Ada Muster",0,')
    events = [json.loads(line) for line in sites.run("two", "audit", "--json").stdout.splitlines()]
    assert [each["count"] for each in events if (each["event"], each.get("dataset")) == ("invited", "heart")] == [5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c1,c2\n1,2\n3,4567\n", "row 2, column 'c2': the value is outside the collection's bounds, -100 to 100"),
        ("c1,c2\n" + "1,2\n" * 3, "3 rows, and this invitation is for up to 2"),
        ("c1,c3\n1,2\n", "c2"),
        ("c1,c2\n1,2\n1,high\n", "c2"),
        ("c1,c2,c3\n,,5\n", "nothing to send"),
    ],
)
def test_a_table_that_does_not_fit_sends_nothing(sites, tmp_path, text, cause):
    (invitation,), before = sites.invite("open", 1, "--max-rows", 2), sites.view("one", "open")
    (tmp_path / "rows.csv").write_text(text)
    assert cause in skmeans("contribute", tmp_path / "rows.csv", "--invitation", invitation, ok=False).output
    assert sites.view("one", "open") == before


def test_a_holders_own_table_joins_the_collection(sites, tmp_path):
    rows = blobs(42).round(2)
    write_csv(sites.folder("two").path / "own.csv", rows[:30])
    sites.declare("mixed", at=["one"]).declare("mixed", at=["two"], path="own.csv")
    for invitation, own in zip(sites.invite("mixed", 3), np.split(rows[30:], 3), strict=True):
        api.contribute(own, invitation)
    assert "Dataset mixed: 30 rows" in sites.run("two", "check").output
    sites.run("two", "close", "mixed")
    assert "42 rows from 3 contributors and 1 site" in sites.run("two", "run", "mixed", *MEAN, "--out", tmp_path).output
    np.testing.assert_allclose(read_model(tmp_path)["mean"], rows.mean(axis=0), rtol=1e-12)
    assert len(pd.read_csv(tmp_path / "labels/two.csv")) == 30
    assert len(sites.run("two", "predict", tmp_path).stdout.splitlines()) == 31
    assert "no table of its own" in sites.run("one", "predict", tmp_path, ok=False).output


def test_one_row_with_a_gap_is_enough(sites, tmp_path):
    (tmp_path / "me.csv").write_text("c1,c2\n,7\n")
    first, second = sites.invite("open", 2)
    assert api.contribute(tmp_path / "me.csv", first).n_rows == 1
    assert api.contribute({"c2": [None], "c1": [3]}, second).n_rows == 1


def test_a_repeated_upload_counts_once_and_a_used_invitation_is_refused(sites):
    (path,), before = sites.invite("open", 1), sites.view("two", "open")["contributors"]
    invitation = contributing.read_invitation(path)
    assert request(invitation, 0, place(), {}, bytes(16))[0] == 200
    first, again = (request(invitation, 1, place(), {}, bytes(32)) for _ in range(2))
    assert first == again and first[0] == 200
    assert request(invitation, 1, place(), {}, b"\1" * 32)[0] == 409
    assert request(invitation, 1, place(tag=1), {"Content-Length": "32"})[0] == 409
    with pytest.raises(api.SkmeansError, match=f"was used on .* {first[1]['receipt']}"):
        api.contribute(ROW, path)
    assert sites.view("two", "open")["contributors"] == before + 1


@pytest.mark.parametrize("side", [0, 1])
def test_bad_requests_are_refused_on_their_heads(sites, side):
    invitation, before = (
        contributing.read_invitation(*sites.invite("open", 1, "--max-rows", 2)),
        sites.view("one", "open"),
    )
    ticket, length = invitation.ticket, {"Content-Length": str([16, 32][side])}

    def signed(by, **changes):
        identity = Identity.load(sites.folder(by).key) if by in sites.names else Identity.generate(by)
        return length | {"Authorization": f"Bearer {Ticket(**ticket.model_dump() | changes).token(identity)}"}

    for status, path, headers in [
        (401, place(), length | {"Authorization": ""}),
        (401, place(), length | {"Authorization": "Bearer not-a-token"}),
        (
            401,
            place(),
            length | {"Authorization": f"Bearer {sites.folder('one').credential('steward').read_text()[:64]}"},
        ),
        (401, place(), signed("stranger")),
        (401, place(), signed("stranger", inviter="stranger")),
        (403, place(), signed("dealer", inviter="dealer")),
        (403, place(), signed("one", expires=int(time.time()) - 1)),
        (403, place(), signed("one", terms=bytes(32))),
        (410, place(), signed("one", collection="other")),
        (413, place(3), length),
        (413, place(0), length),
        (413, place(6), signed("one", max_rows=6) | {"Content-Length": str([16, 192][side])}),
        (413, place(), {"Content-Length": "33"}),
        (413, place(), {"Content-Length": str(10**12)}),
        (411, place(), {"Transfer-Encoding": "chunked"}),
    ]:
        assert request(invitation, side, path, headers)[0] == status, headers
    for path in ("/", "/healthz", "/metrics", "/api/v1/status", "/openapi.json", "/static/console.js", place()):
        assert request(invitation, side, path, {}, method="GET")[0] == 404
    assert sites.view("one", "open") == before


def test_an_invitation_that_expired_or_was_changed(sites):
    (path,) = sites.invite("open", 1, "--days", 1e-9)
    time.sleep(1)
    with pytest.raises(api.SkmeansError, match="expired on"):
        api.contribute(ROW, path)
    whole = json.loads(sites.invite("open", 1)[0].read_text())
    first, second = whole["addresses"]
    for change, cause in [
        ({"terms": whole["terms"] | {"bounds": [[0, 1], [-5, 5]]}}, "was changed"),
        ({"token": whole["token"][:-8]}, "was changed"),
        ({"addresses": [first, first]}, "was changed"),
        ({"addresses": [first, second | {"url": first["url"]}]}, "does not show the certificate of two"),
    ]:
        with pytest.raises(api.SkmeansError, match=cause):
            api.contribute(ROW, whole | change)
    with pytest.raises(api.SkmeansError, match="is not an invitation"):
        api.contribute(ROW, sites.folder("one").key)


def test_slow_uploads_are_cut_off_and_keep_nobody_out(sites):
    slow, quick = map(contributing.read_invitation, sites.invite("open", 2))
    connections = [contributing.connect(slow, 1) for _ in range(20)]
    for connection in connections[1:]:  # the first sends nothing at all
        connection.request("PUT", place(), b"\0", {"Authorization": f"Bearer {slow.token}", "Content-Length": "32"})
    assert api.contribute(ROW, quick.model_dump()).n_rows == 1
    for connection in connections:
        with closing(connection), suppress(ConnectionError):
            connection.sock.settimeout(6 * limits.HANDSHAKE_SECONDS)
            assert connection.sock.recv(1) == b""
    assert api.contribute(ROW, slow.model_dump()).n_rows == 1


def test_stewards_are_told_what_is_wrong(sites, tmp_path):
    def refusal(*arguments):
        return sites.run("one", *arguments, ok=False).output

    sites.declare("lone", at=["one"])
    assert "at two: site.toml declares no collection named 'lone'" in refusal("invite", "lone", "--out", tmp_path)
    sites.declare("lone", at=["two"], bounds={"*": [-100, 99]})
    assert "column 1: c1 (-100 to 99) against c1 (-100 to 100)" in refusal("invite", "lone", "--out", tmp_path)
    assert "no collection named 'none'" in refusal("close", "none")
    assert "up to 5 rows" in refusal("invite", "open", "--max-rows", 6, "--out", tmp_path)
    for command in (["invite", "open", "--out", tmp_path], ["close", "open"]):
        assert "only a steward" in refusal(*command, "--credential", sites.folder("one").credential("analyst"))
    assert not list(tmp_path.iterdir())


def test_kills_lose_nothing_and_a_backup_restores_the_collection(tmp_path):
    rows, acknowledged = blobs(400).round(2), []
    with Holders(tmp_path) as sites:
        sites.start().await_links()
        assert not any(map(is_listening, sites.upload_ports.values()))
        invitations, stop = sites.declare("study").invite("study", len(rows)), threading.Event()

        def contribute(numbers):
            """Each tries until it has a receipt, or hears that it had one already."""
            for number in numbers:
                while not stop.is_set() or number == current.get(numbers.start):
                    current[numbers.start] = number
                    try:
                        api.contribute(rows[number : number + 1], invitations[number])
                    except api.SkmeansError as error:
                        if "was used" not in str(error):
                            time.sleep(0.05)
                            continue
                    acknowledged.append(number)
                    break

        current, crowd = (
            {},
            [threading.Thread(target=contribute, args=[range(at, 400, 4)], daemon=True) for at in range(4)],
        )
        for thread in crowd:
            thread.start()
        try:
            for name in ("one", "two"):
                wait_for(lambda enough=len(acknowledged) + 12: len(acknowledged) >= enough)  # noqa: B008
                sites.kill(name)
                sites.start(name)
        finally:
            stop.set()
        for thread in crowd:
            thread.join(120)
        for name in ("one", "two"):
            sites.kill(name)
        sites.start("one", "two").await_links()
        assert f"from {len(acknowledged)} contributors" in sites.run("two", "close", "study").output
        assert not any(map(is_listening, sites.upload_ports.values()))

        sites.run("two", "backup", tmp_path / "two.tar")
        sites.kill("two")
        sites.folder("two").state.rename(tmp_path / "lost")
        with tarfile.open(tmp_path / "two.tar") as archive:
            archive.extractall(sites.folder("two").path, filter="data")
        sites.start("two").await_links()
        assert not is_listening(sites.upload_ports["two"])
        assert "closes only once" in sites.run("two", "close", "study", ok=False).output
        sites.run("one", "run", "study", *MEAN, "--out", tmp_path / "out")
    model = read_model(tmp_path / "out")
    assert model["n_rows"] == len(acknowledged) == len(set(acknowledged))
    np.testing.assert_allclose(model["mean"], rows[acknowledged].mean(axis=0), rtol=1e-12)


def test_other_commands_import_none_of_it(tmp_path):
    script = "import sys; from skmeans_node.cli.main import skmeans; import skmeans_node.api\n"
    script += "skmeans(['--help'], standalone_mode=False); print([m for m in sys.modules if '.contributions' in m])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("[]\n")

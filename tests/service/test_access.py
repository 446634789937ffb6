"""Who gets in: credentials, roles, the pinned certificate, and requests that another site's page could cause."""

import json
import re
import socket
import stat
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from skmeans_node.service.http.certificate import self_signed
from skmeans_node.spec import limits
from tests.service.conftest import TABLES, Served
from tests.support import free_ports, skmeans, wait_for

pytestmark = pytest.mark.slow


def edited(credential, path, **changes):
    path.write_text(json.dumps(json.loads(credential.read_text()) | changes))
    return path


def test_only_healthz_needs_no_credential(genf):
    with genf.http(genf.alice) as http:
        paths = http.get("/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
        for wrong in ("", "Bearer", "Bearer " + "0" * 64, "Basic abc"):
            for path, methods in paths.items():
                for method in methods:
                    response = http.request(method, path, headers={"Authorization": wrong})
                    assert response.status_code == (200 if path == "/healthz" else 401), path


def test_an_analyst_reaches_nothing_of_a_stewards(sites):
    sites.offer("genf", max_jobs=1_000, approval="manual")
    with sites.http(sites.lena) as http:
        job_id = http.post("/api/v1/jobs", json={"dataset": "data", "k": 2}).json()["id"]
        sites.await_approval("genf", job_id)
        for path in (f"jobs/{job_id}/approve", f"jobs/{job_id}/deny", "datasets/data/renew"):
            assert http.post(f"/api/v1/{path}").status_code == 403
        assert http.get("/api/v1/audit").status_code == 403
        assert http.post(f"/api/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"


def test_a_foreign_host_or_origin_is_refused(genf):
    with genf.http(genf.stefan) as http:
        for host in ("other.example", "localhost.other.example", "other.example@localhost", "[", ""):
            assert http.get("/api/v1/status", headers={"Host": host}).status_code == 400
        for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
            assert http.post("/api/v1/datasets/data/renew", headers={"Origin": origin}).status_code == 403
        assert http.get("/api/v1/status", headers={"Host": "localhost:8400"}).status_code == 200


def test_a_credential_is_stored_hashed_and_revoked_at_once(sites, tmp_path):
    credential = sites.add_user("chur", "bob", "analyst")
    token = json.loads(credential.read_text())["token"]
    assert stat.S_IMODE(credential.stat().st_mode) == 0o600
    assert "Site chur" in skmeans("status", "--credential", credential, cwd=tmp_path).stdout
    assert re.search(r"bob +analyst +no", sites.run("chur", "user", "list").stdout)
    wait_for(lambda: "'name': 'bob'" in str(sites.audit("chur")))
    assert not any(token.encode() in path.read_bytes() for path in (sites.root / "chur").rglob("*") if path.is_file())
    sites.run("chur", "user", "remove", "bob")
    assert "does not accept" in skmeans("status", "--credential", credential, cwd=tmp_path, ok=False).stderr
    wait_for(lambda: [entry["users"] for entry in sites.audit("chur") if entry["event"] == "users"][-1] == [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("add Alice --role steward", "has a credential already"),
        ("add steward --role steward", "the person's own name"),
        ("add ../x --role analyst", "cannot name a person"),
        ("add new --role analyst --out site.toml", "is left alone"),
        ("add new --role analyst --out nowhere/new.json", "No such file"),
        ("add new --role analyst --no-pin", "needs `control_certificate`"),
        ("remove nobody", "no user named"),
    ],
)
def test_a_mistake_with_users_changes_nothing(stopped, arguments, cause):
    before = stopped.folder("genf").users.read_bytes()
    assert cause in stopped.run("genf", "user", *arguments.split(), ok=False).stderr
    assert stopped.folder("genf").users.read_bytes() == before


def test_a_port_is_chosen_once_for_all_credentials(stopped):
    chosen = stopped.folder("bern").control_port
    chosen.unlink()
    urls = {json.loads(stopped.add_user("bern", name, "analyst").read_text())["url"] for name in ("ada", "bob")}
    assert urls == {f"https://127.0.0.1:{int(chosen.read_text())}"}


def test_a_node_with_another_certificate_is_sent_nothing(sites, tmp_path):
    other = json.loads(sites.folder("bern").endpoint.read_text())["url"]
    unpinned = edited(sites.alice, tmp_path / "unpinned.json", certificate=None)
    for credential, cause in ((sites.alice, "does not show the node's certificate"), (unpinned, "does not trust")):
        refused = skmeans("status", "--node", other, "--credential", credential, cwd=tmp_path, ok=False)
        assert cause in refused.stderr and "nothing was sent" in refused.stderr
    plain = skmeans("status", "--node", other.replace("https", "http"), "--credential", sites.alice, ok=False)
    assert "https://HOST:PORT" in plain.stderr


def test_callers_with_no_credential_cannot_crowd_out_one_who_has(sites):
    port = json.loads(sites.folder("chur").endpoint.read_text())["port"]
    idle = [socket.create_connection(("127.0.0.1", port), 120) for _ in range(limits.MAX_UNAUTHENTICATED + 5)]
    try:
        assert sites.status("chur")["site"] == "chur"
        assert idle[0].recv(1) == b""
    finally:
        for connection in idle:
            connection.close()


def test_a_credential_outlasts_restarts_and_the_organisations_certificate_is_used(tmp_path):
    with Served(tmp_path, TABLES) as sites:
        early, config = sites.add_user("bern", "early", "analyst"), sites.folder("bern").config
        for _ in range(2):
            sites.start("bern")
            wait_for(lambda: sites.status("bern"))
            skmeans("status", "--credential", early, cwd=tmp_path)
            sites.kill("bern")
        assert "cannot reach the node at" in skmeans("status", "--credential", early, cwd=tmp_path, ok=False).stderr

        (port,) = free_ports(1)
        (tmp_path / "bern/ours.pem").write_bytes(
            self_signed("ours", ["localhost"], ec.generate_private_key(ec.SECP256R1()))
        )
        settings = f'control_listen = "127.0.0.1:{port}"\ncontrol_url = "https://localhost:{port}"\n'
        config.write_text(f'{settings}control_certificate = "ours.pem"\ncontrol_key = "ours.pem"\n{config.read_text()}')
        sites.start("bern")
        wait_for(lambda: sites.status("bern"))
        pinned, unpinned = sites.add_user("bern", "a", "analyst"), sites.add_user("bern", "b", "analyst", "--no-pin")
        assert json.loads(pinned.read_text())["url"] == f"https://localhost:{port}"
        skmeans("status", "--credential", pinned, cwd=tmp_path)
        unknown = skmeans("status", "--credential", unpinned, cwd=tmp_path, ok=False).stderr
        assert "install your organisation's authority" in unknown and "user add" not in unknown
        skmeans("status", "--credential", unpinned, cwd=tmp_path, env={"SSL_CERT_FILE": "bern/ours.pem"})


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli.status", "fastapi jinja2 numpy pydantic cryptography"),
        ("cli.local", "numba scipy fastapi sklearn"),
        ("service.local.nodes", "fastapi uvicorn starlette jinja2 sklearn"),
    ],
)
def test_what_must_start_quickly_imports_little(module, unwanted):
    program = f"import sys, skmeans_node.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not set(unwanted.split()) & set(loaded.split())

"""Certificates as time passes: their renewal, their end, and a clock that is behind."""

import json
import subprocess

import pytest
from cryptography import x509

from tests.deployment.surroundings import issue_certificate, movable_clock
from tests.service.conftest import TABLES, Served
from tests.support import SKMEANS, free_ports, skmeans, wait_for


def notices(sites, name):
    return " ".join((sites.status(name) or {"notices": []})["notices"])


def served(sites, name):
    return x509.load_pem_x509_certificate(json.loads(sites.folder(name).endpoint.read_text())["certificate"].encode())


def test_a_renewed_certificate_is_served_at_once_and_its_end_is_foretold(tmp_path):
    with Served(tmp_path, TABLES) as sites:
        folder, (port,) = sites.folder("bern"), free_ports(1)
        issue_certificate(folder.path, "localhost")
        settings = f'control_listen = "127.0.0.1:{port}"\ncontrol_url = "https://localhost:{port}"\n'
        settings += 'control_certificate = "node.pem"\ncontrol_key = "node.key"\n'
        folder.config.write_text(settings + folder.config.read_text())
        sites.wrappers["bern"], move_clock = movable_clock(tmp_path)
        sites.start("bern")
        assert wait_for(lambda: sites.status("bern"))["notices"] == []
        unpinned, first = sites.add_user("bern", "ada", "analyst", "--no-pin"), served(sites, "bern")
        move_clock("+25d")
        wait_for(lambda: f"certificate expires on {first.not_valid_after_utc:%Y-%m-%d}" in notices(sites, "bern"))
        assert "certificate expires on" in sites.log("bern")

        (later := tmp_path / "later").mkdir()
        for name in ("ca.pem", "ca.key"):
            (later / name).symlink_to(folder.path / name)
        issue_certificate(later, "localhost", days=400)
        (later / "node.pem").replace(folder.path / "node.pem")
        wait_for(lambda: "the earlier certificate is still served" in notices(sites, "bern"))
        (later / "node.key").replace(folder.path / "node.key")
        wait_for(lambda: served(sites, "bern") != first and not notices(sites, "bern"))
        skmeans("status", "--credential", sites.add_user("bern", "bob", "analyst"), cwd=tmp_path)
        skmeans("status", "--credential", unpinned, cwd=tmp_path, env={"SSL_CERT_FILE": "bern/ca.pem"})


def test_the_nodes_own_certificate_suits_safari_and_its_renewal_keeps_credentials(tmp_path):
    with Served(tmp_path, TABLES) as sites:
        credential = sites.add_user("bern", "ada", "analyst")
        sites.wrappers["bern"], move_clock = movable_clock(tmp_path, "+790d")
        sites.start("bern")
        wait_for(lambda: "the node will renew" in notices(sites, "bern"))
        first = served(sites, "bern")
        move_clock("+810d")
        wait_for(lambda: served(sites, "bern") != first and not notices(sites, "bern"))
        for each in (first, served(sites, "bern")):
            assert (each.not_valid_after_utc - each.not_valid_before_utc).days < 825
        skmeans("status", "--credential", credential, cwd=tmp_path)


@pytest.mark.parametrize(("slow", "other"), [("genf", "bern"), ("bern", "genf")])
def test_a_clock_that_is_three_days_behind_is_named(tmp_path, slow, other):
    def problem(at, of):
        status = sites.status(at) or {"sites": []}
        return "".join(each["problem"] or "" for each in status["sites"] if each["name"] == of)

    with Served(tmp_path, TABLES, route="star") as sites:
        sites.wrappers[slow], move_clock = movable_clock(tmp_path, "-3d")
        sites.start("bern", "genf")
        wait_for(lambda: "clock" in problem(slow, other) and "clock" in problem(other, slow))
        assert "roster" not in problem(slow, other) and "this machine's clock says" in notices(sites, slow)
        check = [*sites.wrappers[slow], SKMEANS, "check", "--site", tmp_path / slow]
        checked = subprocess.run(check, capture_output=True, text=True)
        assert "set the clock" in checked.stdout and "rosters" not in checked.stdout + checked.stderr
        move_clock("+0")
        sites.await_links(but="chur")

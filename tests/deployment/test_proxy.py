"""A site, a contributor and an analyst whose only way out is Squid, with a password."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from skmeans_node.net.proxy import ProxyFault, WebProxy, proxy_for
from tests.contributions.helpers import Holders
from tests.deployment.namespaces import hosts, require
from tests.deployment.surroundings import issue_certificate
from tests.support import SKMEANS, blobs, wait_for, write_csv

PASSWORD, WRITTEN = "s3cr#t/wörd", "s3cr%23t%2Fw%C3%B6rd"
ONLY_TO = """table inet firewall {{ chain outbound {{
    type filter hook output priority 0; policy drop; oif lo accept; ip daddr {} accept;
}}; }}"""
PLAIN, REFUSING, INSPECTING = 3128, 3129, 3130


@contextmanager
def squid(host):
    """It has a port that lets its user through, one that refuses all, and one that inspects TLS."""
    with tempfile.TemporaryDirectory() as name:  # Squid drops root, so it needs a folder that it can enter
        folder = Path(name)
        issue_certificate(folder, "unused")
        hashed = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
        (folder / "users").write_text(f"ward:{hashed}")
        (folder / "squid.conf").write_text(f"""
http_port {PLAIN}
http_port {REFUSING}
http_port {INSPECTING} ssl-bump tls-cert={folder}/ca.pem tls-key={folder}/ca.key generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
ssl_bump client-first all
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users
acl refusing localport {REFUSING}
acl known proxy_auth REQUIRED
http_access deny refusing
http_access allow known
http_access deny all
pid_filename none
cache_log {folder}/cache.log
access_log stdio:{folder}/access.log
cache deny all
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname proxy.test
shutdown_lifetime 0 seconds
""")
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, "proxy")
        command = ["squid", "-N", "-n", folder.name.replace("_", "")[-8:], "-f", folder / "squid.conf"]
        with subprocess.Popen([*host.prefix, *command], cwd=folder) as process:
            try:
                log = folder / "cache.log"
                wait_for(
                    lambda: process.poll() is not None or (log.exists() and log.read_text().count("Accepting") == 3)
                )
                assert process.poll() is None, log.read_text()
                yield
            finally:
                process.terminate()


def set_at_top(sites, name, **settings):
    config = sites.folder(name).config
    kept = [line for line in config.read_text().splitlines() if line.partition(" =")[0] not in settings]
    lines = [f'{key} = "{value}"' for key, value in settings.items() if value]
    config.with_suffix(".new").write_text("\n".join([*lines, *kept]) + "\n")
    config.with_suffix(".new").replace(config)


def test_all_that_dials_gets_out_through_a_proxy_and_its_faults_are_told_apart(tmp_path):
    def inside(*arguments, proxy=None):
        environment = os.environ | ({"HTTPS_PROXY": proxy} if proxy else {})
        command = [*network["inside"].prefix, SKMEANS, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path, env=environment)
        said.append(done.stdout + done.stderr)
        return done.returncode == 0, said[-1]

    def outside(*arguments):
        command = [*network["outside"].prefix, SKMEANS, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path).stdout

    def link_to_one():
        is_running, text = inside("status", "--json", "--site", "ward")
        return json.loads(text)["sites"][0] if is_running else {"state": None, "problem": None}

    require("nft", "squid", "openssl")
    said = []
    with hosts(["inside", "proxy", "outside"]) as network, squid(network["proxy"]):
        far, via = network["outside"].address, network["proxy"].address
        right = f"http://ward:{WRITTEN}@{via}:{PLAIN}"
        subprocess.run([*network["inside"].prefix, "nft", ONLY_TO.format(via)], check=True)
        addresses = {"one": f"{far}:7401", "two": f"{far}:7402", "ward": None}
        with Holders(tmp_path, names=list(addresses), addresses=addresses) as sites:
            sites.declare("study")
            for at, name in enumerate(("one", "two"), 1):
                ports = {"listen": 7400, "upload_listen": 7450, "control_listen": 7440}
                set_at_top(sites, name, **{setting: f"{far}:{port + at}" for setting, port in ports.items()})
            for name in sites.names:
                write_csv(tmp_path / name / "data.csv", blobs(100, seed=len(name)))
                with sites.folder(name).config.open("a") as config:
                    config.write('\n[datasets.data]\npath = "data.csv"\n')
            sites.wrappers = {name: network["inside" if name == "ward" else "outside"].prefix for name in sites.names}
            set_at_top(sites, "ward", proxy=right)
            sites.start("ward")
            wait_for(lambda: "probably down" in (link_to_one()["problem"] or ""))
            is_in_order, text = inside("check", "--site", "ward")
            assert is_in_order and "probably down" in text

            faults = {
                f"http://{via}:{PLAIN}": "wants a password",
                f"http://ward:wrong{WRITTEN}@{via}:{PLAIN}": "does not accept the user name and password",
                right.replace(str(PLAIN), str(REFUSING)): "refuses (status 403)",
                right.replace(str(PLAIN), str(INSPECTING)): "inspects TLS",
                right.replace(str(PLAIN), "9"): "the web proxy cannot be reached",
            }
            set_at_top(sites, "ward", proxy=next(iter(faults)))
            wait_for(lambda: "wants a password" in link_to_one()["problem"])
            sites.start("one", "two")
            wait_for(lambda: outside("invite", "study", "--out", "invited", "--site", "one"))
            outside("user", "add", "ada", "--role", "analyst", "--site", "one")
            contribute = "contribute", "ward/data.csv", "--invitation", "invited/study-1.json"
            for proxy, cause in faults.items():
                set_at_top(sites, "ward", proxy=proxy)
                wait_for(lambda cause=cause: cause in link_to_one()["problem"])
                for command in (("check", "--site", "ward"), contribute, ("status", "--credential", "ada.json")):
                    has_passed, text = inside(*command, proxy=proxy)
                    assert not has_passed and cause in text, text

            set_at_top(sites, "ward", proxy=right)
            wait_for(lambda: link_to_one()["state"] == "up")
            assert "is done" in inside("run", "data", "-k", "2", "--site", "ward", "--out", "first")[1]
            assert "Receipt" in inside(*contribute, proxy=right)[1]
            assert "is done" in inside("run", "data", "-k", "3", "--credential", "ada.json", proxy=right)[1]

            sites.kill("ward")
            set_at_top(sites, "ward", proxy=None)
            sites.wrappers["ward"] = [*network["inside"].prefix, "env", f"HTTPS_PROXY={right}"]
            sites.start("ward")
            wait_for(lambda: link_to_one()["state"] == "up")
            said += [
                *map(sites.log, sites.names),
                outside("status", "--site", "one"),
                outside("audit", "--site", "ward"),
            ]
    assert not any("s3cr" in text for text in said)


def test_the_environment_decides_unless_site_toml_does(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:8080")
    monkeypatch.setenv("NO_PROXY", "own.test, .inner.test")
    assert proxy_for("far.test") == WebProxy("proxy.test", 8080, None)
    for host in ("own.test", "node.inner.test", "localhost", "127.0.0.1", "127.8.0.1", "::1"):
        assert proxy_for(host) is None
        assert proxy_for(host, "http://a:b@other.test") == WebProxy("other.test", 80, b"a:b")


@pytest.mark.parametrize("url", ["http://a:s3cr#t@proxy.test", "http://a:1/s3cr@proxy.test", "socks5://a:s3cr@b:1"])
def test_a_proxy_that_is_named_wrongly_shows_no_password(monkeypatch, tmp_path, url):
    monkeypatch.setenv("HTTPS_PROXY", url)
    with pytest.raises(ProxyFault, match="write it as") as raised:
        proxy_for("far.test")
    (tmp_path / "site.toml").write_text(f'name = "a"\nproxy = "{url}"\n')
    checked = subprocess.run([SKMEANS, "check", "--site", tmp_path], capture_output=True, text=True).stderr
    assert "proxy: write it as" in checked and "s3cr" not in checked + str(raised.value)

"""Sites on hosts of their own, where a firewall drops every inbound connection but those to P1."""

import json
import subprocess

from tests.deployment.namespaces import hosts, require
from tests.support import SKMEANS, Sites, blobs, dealt, read_model, wait_for

RULES = """table inet firewall { chain inbound {
    type filter hook input priority 0; policy drop; iif lo accept; ct state established accept;
}; }"""


def test_only_p1_need_be_reachable_and_the_result_is_the_same(tmp_path):
    require("nft")
    tables = dict(zip("abcd", dealt(blobs(400), 4), strict=True))
    with hosts(tables) as network:
        # b and c believe that they can be reached; d knows better.
        addresses = {name: f"{host.address}:7400" for name, host in network.items()} | {"d": None}
        with Sites(tmp_path, tables, addresses=addresses) as sites:
            sites.wrappers = {name: host.prefix for name, host in network.items()}
            for name, port in sites.ports.items():
                config = sites.folder(name).config
                config.write_text(config.read_text().replace(f"127.0.0.1:{port}", "0.0.0.0:7400"))

            def at(name, *arguments):
                command = [*network[name].prefix, SKMEANS, *arguments, "--site", tmp_path / name]
                return subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path).stdout

            def hops():
                return [site["hop"] for site in json.loads(at("c", "status", "--json") or '{"sites": []}')["sites"]]

            for name in "bcd":
                subprocess.run([*network[name].prefix, "nft", RULES], check=True)
            sites.start()
            wait_for(lambda: hops() == ["direct", "relayed", "relayed", "direct"])
            at("d", "run", "data", "-k", "3", "--out", "blocked")

            for name in "bcd":
                subprocess.run([*network[name].prefix, "nft", "flush ruleset"], check=True)
            wait_for(lambda: hops() == ["direct", "direct", "relayed", "direct"])
            at("d", "run", "data", "-k", "3", "--out", "open")
    assert read_model(tmp_path / "blocked")["centers"] == read_model(tmp_path / "open")["centers"]

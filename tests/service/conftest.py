import json
import ssl

import httpx
import pytest

from tests.support import Sites, blobs, dealt, free_ports, wait_for

TABLES = dict(zip(["bern", "genf", "chur"], dealt(blobs(300), 3), strict=True))


class Served(Sites):
    """Running sites, with people of their own and a plain HTTP client that shares no code with ours."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        # A credential names this port, so nothing else may take it before the node has started.
        for name, port in zip(self.names, free_ports(len(self.names)), strict=True):
            self.folder(name).control_port.write_text(str(port))

    def add_user(self, site, name, role, *options):
        path = self.root / f"{name}.json"
        self.run(site, "user", "add", name, "--role", role, "--out", path, *options)
        return path

    def http(self, credential, **options):
        fields = json.loads(credential.read_text())
        return httpx.Client(
            base_url=fields["url"],
            verify=ssl.create_default_context(cadata=fields["certificate"]),
            headers={"Authorization": f"Bearer {fields['token']}"},
            trust_env=False,
            timeout=120,
            **options,
        )

    def audit(self, site, *options):
        return [json.loads(line) for line in self.run(site, "audit", "--json", *options).stdout.splitlines()]


@pytest.fixture
def stopped(tmp_path_factory):
    """Every test has sites of its own. Here, no node runs yet."""
    with Served(tmp_path_factory.mktemp("served"), TABLES, settings={"max_jobs": 1_000}) as sites:
        sites.alice = sites.add_user("genf", "alice", "analyst")
        sites.lena = sites.add_user("genf", "lena", "analyst", "--labels")
        sites.stefan = sites.add_user("genf", "stefan", "steward")
        yield sites
        assert not any("internal error" in sites.log(name) for name in sites.processes)


@pytest.fixture
def genf(stopped):
    """Only the node of the three people runs."""
    stopped.start("genf")
    wait_for(lambda: stopped.status("genf"))
    return stopped


@pytest.fixture
def sites(stopped):
    return stopped.start().await_links()

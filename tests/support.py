"""The command, real sites that run as processes, and the data that several tests share."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from click.testing import CliRunner

from skmeans_node.cli import main
from skmeans_node.crypto.roster import Roster
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.service.client import Client, NodeDown
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec.job import JobSpec

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
SKMEANS = str(Path(sys.executable).with_name("skmeans"))
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the public data in ../shared is absent")


def program(name):
    """The path of one that `.ci/run` installs. Without it, the test is skipped."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def skmeans(*arguments, ok=True, cwd=None, env=None):
    """A command in this process. `env` adds to the environment."""
    with chdir(cwd or "."):
        done = CliRunner(env={"SKMEANS_SITE": None} | (env or {})).invoke(
            main.skmeans, list(map(str, arguments)), catch_exceptions=False, prog_name="skmeans"
        )
    assert (done.exit_code == 0) == ok, done.output
    return done


def skmeans_process(*arguments, ok=True, cwd=None, **options):
    """The installed command, for tests of what only a process has, such as its signals and its temporary files."""
    done = subprocess.run(
        [SKMEANS, *map(str, arguments)], capture_output=True, text=True, timeout=240, cwd=cwd, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def blobs(n_rows, k=3, d=2, seed=0, spread=8.0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, spread, (k, d))[rng.integers(k, size=n_rows)] + rng.normal(size=(n_rows, d))


def dealt(rows, n_sites):
    return np.array_split(rows, n_sites)


def write_csv(path, rows, names=None):
    names = names or [f"c{number}" for number in range(1, rows.shape[1] + 1)]
    np.savetxt(path, rows, fmt="%.17g", delimiter=",", header=",".join(names), comments="")
    return path


def read_model(folder):
    return json.loads((Path(folder) / "model.json").read_text())


def service_of(jobs):
    """What the people of a simulated site can ask of its node."""
    service = NodeService(SiteFolder(jobs.site.store.db.path.parent))
    service.jobs = jobs
    return service


def wait_for(condition, seconds=120):
    """The bound only ends a test that would hang; nothing here measures speed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return value


_held_ports = deque()
_MOST_HELD_PORTS = 200  # far more than the tests that are under way have


def free_ports(count):
    """Each stays bound here, so the system gives it to no one else before its node starts, or while that is stopped.

    Linux lets a node listen on a port beside a socket that is only bound. Other systems need it released.
    """
    ports = []
    for _ in range(count):
        _held_ports.append(held := socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        ports.append(held.getsockname()[1])
    while len(_held_ports) > (_MOST_HELD_PORTS if sys.platform == "linux" else 0):
        _held_ports.popleft().close()
    return ports


class Sites:
    """One folder and one `skmeans node` process for each table. The dataset is named `data`.

    `addresses` puts another address than the listening one in the roster, or None for a site that dials out.
    """

    def __init__(self, root, tables, *, settings=None, addresses=None, route="ring", cohorts=None):
        self.root = Path(root)
        self.names = list(tables)
        self.ports = dict(zip(self.names, free_ports(len(tables)), strict=True))
        self.processes = {}
        self.wrappers = {}  # by name: a command to run the node under
        self.cards = {}
        for name, rows in tables.items():
            listen = f"127.0.0.1:{self.ports[name]}"
            address = (addresses or {}).get(name, listen)
            self.cards[name] = create_site(self.folder(name), name, address, address and listen)
            write_csv(self.root / name / "data.csv", rows)
            self.offer(name, **(settings or {}))
        self.route, self.cohorts = route, cohorts or {}
        self.share_roster()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def folder(self, name):
        return SiteFolder(self.root / name)

    def offer(self, name, **settings):
        config = self.folder(name).config
        top = config.read_text().partition("\n[datasets.")[0]
        draft = config.with_suffix(".draft")
        dataset = {name: value for name, value in ({"path": "data.csv"} | settings).items() if value is not None}
        draft.write_text(top + "\n" + tomli_w.dumps({"datasets": {"data": dataset}}))
        draft.replace(config)

    def share_roster(self, names=None):
        roster = Roster(route=self.route, cohorts=self.cohorts, sites=list(self.cards.values()))
        for name in names or self.names:
            roster.save(self.root / name / "roster.toml")

    def start(self, *names):
        for name in names or self.names:
            with (self.root / name / "node.log").open("ab") as log:
                command = [*self.wrappers.get(name, ()), SKMEANS, "node", "--site", str(self.root / name)]
                self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.root / name / "node.log").read_text()

    def client(self, name, role="steward"):
        return Client(self.folder(name), self.folder(name).credential(role))

    def call(self, name, kind, **arguments):
        """One of `Client`'s methods, as the steward. A `spec` may be given as its fields."""
        if isinstance(arguments.get("spec"), dict):
            arguments["spec"] = JobSpec(**arguments["spec"])
        return getattr(self.client(name), kind)(*arguments.values())

    def status(self, name):
        try:
            return self.call(name, "status")
        except NodeDown:
            assert name not in self.processes or self.processes[name].poll() is None, self.log(name)
            return None

    def await_links(self, but=None):
        def linked(name):
            status = self.status(name)
            others = [site for site in status["sites"] if site["name"] != but] if status else []
            return others and all(site["state"] == "up" and not site["problem"] for site in others)

        for name in self.processes:
            wait_for(lambda name=name: linked(name))
        return self

    def await_approval(self, site, job_id):
        def waits():
            jobs = (job for job in self.status(site)["jobs"] if job["id"] == job_id)
            return any((each["site"], each["doing"]) == (site, "approval") for job in jobs for each in job["awaited"])

        wait_for(waits)

    def run(self, name, *arguments, ok=True):
        """A command at that site, in its folder."""
        if arguments[0] == "run" and name in self.processes and self.processes[name].poll() is None:
            wait_for(lambda: self.status(name))  # a busy machine starts a node more slowly than `run` waits for
        return skmeans(*arguments, ok=ok, cwd=self.root / name)


def soak(*, quick, full):
    """How much of an endurance test to run. `scripts/soak` runs them in full."""
    return full if os.environ.get("SKMEANS_SOAK") else quick

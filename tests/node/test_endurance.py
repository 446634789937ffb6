"""Real node processes under kills, cuts, crowds and long use. `scripts/soak` runs these at full size."""

import math
import os
import random
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from skmeans_node.report.result import Result
from skmeans_node.service.holder import follow_to_end
from skmeans_node.service.options import make_spec
from tests.deployment.namespaces import require
from tests.node.proxy import Proxy
from tests.support import Sites, blobs, dealt, soak, wait_for

SETTINGS = {"privacy": ["blurred", "exact"], "max_jobs": 10**6}
SMALL = dict(zip("abc", dealt(blobs(300), 3), strict=True))
# With no structure it takes many rounds, so there is time to interfere.
SLOW = dict(zip("abc", dealt(np.random.default_rng(0).normal(size=(30_000, 6)), 3), strict=True))


def submit(sites, name, k, **options):
    return sites.call(name, "submit", spec=make_spec("data", k, options))


def outcome(sites, job_id, names=None):
    """What each site holds in the end: the hashes that all signed, and its labels."""
    held = []
    for name in names or sites.names:
        wait_for(lambda name=name: job_id in [job["id"] for job in (sites.status(name) or {"jobs": []})["jobs"]])
        follow_to_end(sites.client(name), job_id, lambda view: None)
        result = Result.fetch(job_id, [sites.client(name)])
        signed = result.models[0].attestation
        labels = [row for batch in result.labels[name]() for row in batch.to_pylist()]  # however they are batched
        held.append((signed.models, signed.transcript, labels))
    return held


def await_round(sites, job_id, round_index, at="a"):
    wait_for(lambda: sites.call(at, "job", job=job_id)["round"] >= round_index)


def test_kills_at_random_moments_do_not_change_the_result(tmp_path):
    rng, n_kills, n_wanted = random.Random(0), 0, soak(quick=4, full=50)
    with Sites(tmp_path, SLOW, settings=SETTINGS, addresses={"c": None}) as sites:
        sites.start().await_links()
        undisturbed = outcome(sites, submit(sites, "a", 8, tol=0))
        began = time.monotonic()
        assert outcome(sites, submit(sites, "a", 8, tol=0)) == undisturbed
        job_seconds = time.monotonic() - began
        for _ in range(5 * n_wanted):
            job_id = submit(sites.await_links(), rng.choice("abc"), 8, tol=0)
            for _ in range(rng.randint(1, 3)):
                time.sleep(rng.uniform(0, 0.6 * job_seconds))
                victim = "abc"[n_kills % 3]
                known = [job for job in sites.status(victim)["jobs"] if job["id"] == job_id]
                n_kills += not known or known[0]["state"] != "done"
                sites.kill(victim)
                sites.start(victim).await_links()
            assert outcome(sites, job_id) == undisturbed
            if n_kills >= n_wanted:
                break
        assert n_kills >= n_wanted
        for name in sites.names:
            assert "intact" in sites.run(name, "audit").stdout
            assert sites.status(name)["datasets"][0]["jobs_used"] == 1


def test_kills_do_not_change_the_results_of_two_cohorts_that_run_at_once(tmp_path):
    cohorts, rng = {"heart": list("abc"), "lung": list("cde")}, random.Random(0)
    tables = dict(zip("abcdef", dealt(np.random.default_rng(0).normal(size=(24_000, 4)), 6), strict=True))

    def submit_both():
        return {name: submit(sites, "c", 6, cohort=name, tol=0, starts=2) for name in cohorts}

    def outcomes(job_ids):
        return [outcome(sites, job_id, cohorts[name]) for name, job_id in job_ids.items()]

    with Sites(tmp_path, tables, settings=SETTINGS, addresses={"e": None}, cohorts=cohorts) as sites:
        sites.start(*"abcde").await_links(but="f")
        undisturbed = outcomes(submit_both())
        for number in range(soak(quick=2, full=25)):
            job_ids = submit_both()
            await_round(sites, job_ids["lung"], rng.randrange(1, 6), at="c")
            victims = ["c", "ae", "bd"][number % 3]
            for victim in victims:
                sites.kill(victim)
            sites.start(*victims)
            assert outcomes(job_ids) == undisturbed
        assert "job resumed" in sites.log("c")
        assert [sites.status(name)["datasets"][0]["jobs_used"] for name in "abcde"] == [1, 1, 2, 1, 1]
        assert all("is intact" in sites.run(name, "audit").stdout for name in "abcde")
        assert job_ids["lung"] not in sites.log("a")


def test_many_jobs_leave_memory_tasks_and_descriptors_flat(tmp_path):
    def run_jobs(seeds):
        for seed in seeds:
            follow_to_end(sites.client("b"), submit(sites, "b", 3, seed=seed, starts=1), lambda view: None)
        wait_for(lambda: all(job["state"] == "done" for name in "abc" for job in sites.status(name)["jobs"]))

    def use():
        nodes = [psutil.Process(sites.processes[name].pid) for name in "abc"]
        counts = [
            [node.num_fds(), node.num_threads(), sites.status(n)["tasks"]] for n, node in zip("abc", nodes, strict=True)
        ]
        return np.array(counts), np.array([node.memory_info().rss for node in nodes])

    n_jobs = soak(quick=30, full=500)
    with Sites(tmp_path, SMALL, settings=SETTINGS) as sites:
        sites.start().await_links()
        # A node loads its other kernels when it is first idle, which must not fall among the measured jobs.
        wait_for(lambda: all("kernels ready" in sites.log(name) for name in "abc"), 120)
        run_jobs(range(20))
        counts, memory = use()
        run_jobs(range(20, 20 + n_jobs))
        wait_for(lambda: (use()[0] <= counts).all(), 20)
        growth = use()[1] - memory
        print(f"after {n_jobs} more jobs: {growth / 1e6} MB; descriptors, threads, tasks: {use()[0].tolist()}")
        assert (growth < 8e6).all()  # SQLite's page cache fills to 2 MB


def test_a_job_completes_while_a_crowd_sits_on_the_port(tmp_path):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(4096, (hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1])), hard)
    )
    with Sites(tmp_path, SMALL) as sites, ExitStack() as stack:
        sites.start("a")
        wait_for(lambda: sites.status("a"))
        node = psutil.Process(sites.processes["a"].pid)
        before = node.memory_info().rss
        for number in range(500):
            crowding = stack.enter_context(socket.create_connection(("127.0.0.1", sites.ports["a"])))
            with suppress(OSError):  # idle, the start of a TLS record that never ends, or noise
                crowding.sendall([b"", b"", b"\x16\x03\x01\x3f\xff\x01", os.urandom(5_000)][number % 4])
        sites.status("a")
        assert node.memory_info().rss - before < 150e6
        sites.start("b", "c").await_links()
        assert len(outcome(sites, submit(sites, "b", 3))) == 3
        assert sites.log("a").count("connection rejected") < 20


def test_a_link_cut_mid_round_costs_only_the_wait(tmp_path):
    with Proxy() as proxy, Sites(tmp_path, SLOW, settings=SETTINGS, addresses={"a": proxy.address}) as sites:
        proxy.target_port = sites.ports["a"]
        sites.start().await_links()
        undisturbed = outcome(sites, submit(sites, "a", 8, tol=0))
        proxy.cut_at_bytes = 1.5 * proxy.n_bytes  # halfway through the same job again
        job_id = submit(sites, "a", 8, tol=0)
        wait_for(lambda: proxy.is_cut)
        stalled = sites.call("a", "job", job=job_id)
        assert (stalled["state"], stalled["round"] >= 5) == ("running", True)
        if soak(quick=False, full=True):  # until the links are given up, and a new one fails too
            wait_for(lambda: all("no answer" in sites.log(name) for name in "bc"))
        proxy.cut_at_bytes, mended = math.inf, time.monotonic()
        assert outcome(sites, job_id) == undisturbed
        print(f"done {time.monotonic() - mended:.1f} s after the link came back")


SLOW_SITE = """
import sys, time
from skmeans_node.cli.main import main
from skmeans_node.compute.local import LocalPartition
prepare = LocalPartition.prepare
LocalPartition.prepare = lambda *arguments: (time.sleep({seconds}), prepare(*arguments))[1]
sys.argv.pop(0)
main()
"""


def test_a_proxy_that_drops_idle_links_does_not_break_a_slow_site(tmp_path):
    with Proxy(idle_seconds=5) as proxy, Sites(tmp_path, SMALL, addresses={"a": proxy.address}) as sites:
        proxy.target_port = sites.ports["a"]
        sites.wrappers["c"] = [sys.executable, "-c", SLOW_SITE.format(seconds=soak(quick=7, full=20))]
        job_id = submit(sites.start().await_links(), "b", 3, wait=2)
        wait_for(lambda: "c is still computing" in sites.run("b", "status", job_id).stdout)
        assert sites.status("c")["jobs"][0]["state"] == "running"  # it answers while it computes
        assert len(outcome(sites, job_id)) == 3
        assert (proxy.n_dropped_idle, sites.log("a").count("attempt begun")) == (0, 1)


def test_a_full_disk_fails_the_job_and_spares_the_earlier_one(tmp_path):
    require("mount")
    with Sites(tmp_path, SLOW, settings=SETTINGS) as sites, ExitStack() as stack:
        state = sites.folder("b").state
        state.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "none", state]).returncode:
            pytest.skip("this machine allows no mounts")
        stack.callback(subprocess.run, ["umount", "--lazy", state], check=True)
        earlier_id = submit(sites.start().await_links(), "a", 2)
        earlier = outcome(sites, earlier_id)

        job_id = submit(sites, "a", 8, tol=0)
        await_round(sites, job_id, 3)
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(16 * 2**20))
        assert "b: its disk is full" in sites.run("a", "result", job_id, ok=False).stderr
        assert outcome(sites, earlier_id) == earlier
        assert [path.name for path in (state / "labels").iterdir()] == [f"{earlier_id}.arrow"]

        (state / "filler").unlink()
        assert outcome(sites, earlier_id) == earlier
        assert sites.run("b", "audit", "--json").stdout.count('"fetched"') == 3  # with the one that had to wait
        sites.kill("b")
        assert outcome(sites, submit(sites.start("b").await_links(), "a", 2)) == earlier
        assert sites.call("b", "job", job=job_id)["state"] == "failed"
        assert "intact" in sites.run("b", "audit").stdout


def test_clients_that_leave_hold_no_descriptor_and_no_memory(tmp_path):
    def leave_a_download(path):
        with closing(client.endpoint().connect(120)) as connection:
            connection.request("GET", f"/api/v1/jobs/{job_id}/{path}", headers=headers)
            response = connection.getresponse()
            assert response.status == 200 and response.read(100)
            response.close()

    def post(path, n_stated, n_sent):
        with closing(client.endpoint().connect(120)) as connection:
            connection.request("POST", path, bytes(n_sent), headers | {"Content-Length": str(n_stated)})
            return connection.getresponse().status if n_sent == n_stated else None

    def leave(n_times):
        for _ in range(n_times):
            for path in ("files/labels/a.csv", "labels", "labels?k=3", "rounds"):
                leave_a_download(path)
            post("/api/v1/jobs", 60_000_000, 50_000_000)
            post("/new", 60_000_000, 50_000_000)
            assert post("/api/v1/jobs", 50_000_000, 50_000_000) == 422

    with Sites(tmp_path, SMALL | {"a": blobs(400_000)}) as sites:
        job_id = submit(sites.start().await_links(), "a", "2..3")
        client, node = sites.client("a"), psutil.Process(sites.processes["a"].pid)
        follow_to_end(client, job_id, lambda _: None)
        headers = {"Authorization": f"Bearer {sites.folder('a').credential('steward').read_text().strip()}"}
        headers |= {"Origin": client.endpoint().url, "Content-Type": "application/x-www-form-urlencoded"}
        n_descriptors = node.num_fds()
        leave(2)
        memory = node.memory_info().rss
        leave(n_times := soak(quick=5, full=60))
        wait_for(lambda: node.num_fds() <= n_descriptors, 20)
        wait_for(lambda: node.memory_info().rss - memory < 100e6, 20)  # each round sends 150 MB
        print(f"after {n_times} more rounds of clients that leave: {(node.memory_info().rss - memory) / 1e6} MB")
        client.delete(job_id)
        assert not [path for path in Path(f"/proc/{node.pid}/fd").iterdir() if "deleted" in str(path.readlink())]
        assert "internal error" not in sites.log("a")

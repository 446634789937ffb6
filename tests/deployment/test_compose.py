"""The demo cluster without a Docker engine: each service's own command, user and volumes, in namespaces."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import skmeans_node
from tests.deployment.namespaces import hosts, require
from tests.support import ROOT, SKMEANS, wait_for

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SITES = ["p1", "p2", "p3"]


def test_docker_compose_accepts_the_file():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    subprocess.run(["docker-compose", "config", "--quiet"], cwd=ROOT, check=True)


def test_all_that_the_image_copies_exists_and_is_in_the_build_context():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    sources = [source for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE) for source in line.split()]
    assert sorted(sources) == sorted(allowed)
    assert all((ROOT / source).exists() for source in sources)


def test_sites_share_only_the_volume_of_cards():
    volumes = [{volume.split(":")[0] for volume in COMPOSE["services"][name]["volumes"]} for name in SITES]
    assert [one & other for one, other in zip(volumes, volumes[1:] + volumes[:1], strict=True)] == [{"cards"}] * 3


class Cluster:
    def __init__(self, folder, network):
        self.volumes, self.network = folder, network
        (folder / "hosts").write_text("".join(f"{host.address} {name}\n" for name, host in network.items()))
        for volume in (*COMPOSE["volumes"], "kernels"):
            (folder / volume).mkdir()
            os.chown(folder / volume, int(re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1]), -1)

    def command(self, name, arguments):
        """What the engine would do: mount the service's volumes, hide all others, and drop root."""
        service = COMPOSE["services"][name]
        mounts = [(ROOT / "configs/demo", "/srv/demo", "ro"), (self.volumes / "kernels", "/srv/kernels", "rw")]
        for volume in service["volumes"]:
            source, target, *flags = volume.split(":")
            mounts.append((self.volumes / source, target, flags[0] if flags else "rw"))
        # The interpreter stands in for the image's, and may lie in a folder that only root can enter.
        image = {Path(sys.base_prefix), Path(sys.prefix), Path(skmeans_node.__file__).parent}
        closed = {parent for path in image for parent in path.parents if not parent.stat().st_mode & 0o001}
        held = [(path, f"/srv/.image{at}", "ro") for at, path in enumerate(sorted(image))]
        steps = ["mount -t tmpfs none /srv", "mkdir /srv/site", f"mount --bind {self.volumes}/hosts /etc/hosts"]
        steps += [f"mkdir -p {to} && mount --bind -o {mode} {source} {to}" for source, to, mode in mounts + held]
        steps += [f"mkdir -p {path} && mount -t tmpfs none {path}" for path in (self.volumes, *sorted(closed))]
        steps += [f"mkdir -p {path} && mount --bind {kept} {path}" for path, kept, _ in held]
        workdir = re.search(r"^WORKDIR (.*)", DOCKERFILE, re.MULTILINE)[1]
        variables = re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)
        variables += [f"PATH={Path(SKMEANS).parent}:/usr/bin:/bin", "HOME=/nowhere", "NUMBA_CACHE_DIR=/srv/kernels"]
        user = ["setpriv", "--reuid", service["user"], "--regid", service["user"], "--clear-groups", "--no-new-privs"]
        steps += [f"cd {workdir}", "exec " + shlex.join([*user, "env", "-i", *variables, *arguments])]
        return [*self.network[name].prefix, "unshare", "--mount", "sh", "-c", " && ".join(steps)]

    def run(self, name, arguments):
        return subprocess.run(self.command(name, arguments), capture_output=True, text=True, timeout=240)


def console_page(cluster, name, arguments):
    """As a browser on the host would get it, through the port that the service publishes."""
    (published,) = COMPOSE["services"][name]["ports"]
    outside, _, port = published.rpartition(":")
    with subprocess.Popen(cluster.command(name, arguments), stdout=subprocess.PIPE, text=True) as console:
        try:
            link = console.stdout.readline().strip()
            assert outside.startswith("127.0.0.1:") and link.startswith(f"http://{outside}/")
            forwarded = ["--connect-to", f"{outside}:{cluster.network[name].address}:{port}"]
            curl = ["curl", "--silent", "--fail", "--location", "--cookie", "", "--noproxy", "*", *forwarded, link]
            return subprocess.run([*cluster.network["data"].prefix, *curl], capture_output=True, text=True).stdout
        finally:
            console.terminate()


def test_the_services_finish_a_job_and_the_readmes_status_shows_it(tmp_path):
    require("unshare", "setpriv", "curl")
    services, readme = COMPOSE["services"], (ROOT / "README.md").read_text()
    with hosts(services) as network:
        cluster = Cluster(tmp_path, network)
        assert cluster.run("data", services["data"]["command"]).returncode == 0
        nodes = [subprocess.Popen(cluster.command(name, services[name]["command"])) for name in SITES]
        try:
            for name in SITES:
                check = services[name]["healthcheck"]["test"][1:]
                wait_for(lambda name=name, check=check: cluster.run(name, check).returncode == 0)
            typed = re.findall(r"^docker compose exec (\w+) (.*)", readme, re.MULTILINE)
            *jobs, console = [(name, shlex.split(command, comments=True)) for name, command in typed]
            run, status = (cluster.run(*job) for job in jobs)
            assert run.returncode == 0, run.stderr
            job_id = re.search(r"Job (\w+) is done", run.stdout)[1]
            assert re.search(rf"{job_id}\s+patients.*done", status.stdout)
            assert job_id in console_page(cluster, *console)

            seen = cluster.run("p2", ["sh", "-c", f"id -u; find /srv/site /srv/data /srv/cards {tmp_path} -type f"])
            user, *paths = seen.stdout.split()
            assert user == "10001"
            assert [path for path in paths if path.endswith((".key", "patients.csv"))] == [
                "/srv/site/site.key",
                "/srv/data/patients.csv",
            ]
            assert cluster.run("p2", ["tail", "-1", "/srv/data/patients.csv"]).stdout.startswith("p2-")
        finally:
            for node in nodes:
                node.terminate()
            statuses = [node.wait(60) for node in nodes]
        assert statuses == [0, 0, 0]

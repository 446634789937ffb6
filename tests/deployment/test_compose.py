"""The demo cluster without a Docker engine: the built image, and each service's command, user and volumes."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deployment.namespaces import hosts, require
from tests.support import ROOT, wait_for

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


@pytest.fixture
def image(tmp_path):
    """Its files, and its settings."""
    require("unshare", "chroot", "curl", "buildah", "debootstrap", "micromamba")
    (folder := tmp_path / "image").mkdir()
    subprocess.run([ROOT / "scripts/build-image", folder], check=True)
    yield folder / "files", json.loads((folder / "image.json").read_text())["OCIv1"]["config"]
    shutil.rmtree(folder)


class Cluster:
    def __init__(self, folder, network, image):
        self.volumes, self.network, (self.files, self.settings) = folder, network, image
        (folder / "hosts").write_text("".join(f"{host.address} {name}\n" for name, host in network.items()))
        (self.files / "etc/hosts").touch()

    def mounts(self, name):
        """A new volume starts as a copy of the folder that it covers."""
        of_image = (f"{name}-{Path(target).name}:{target}" for target in self.settings["Volumes"])
        for volume in (*COMPOSE["services"][name]["volumes"], *of_image):
            source, target, *flags = volume.split(":")
            if not (self.volumes / source).exists():
                subprocess.run(["cp", "-a", f"{self.files}{target}", self.volumes / source], check=True)
            yield self.volumes / source, target, flags[0] if flags else "rw"

    def command(self, name, arguments):
        """What the engine would do: enter the image read-only, with the service's volumes, and drop root."""
        root, user = self.files, COMPOSE["services"][name]["user"]
        mounts = [(root, "", "ro"), (self.volumes / "hosts", "/etc/hosts", "ro"), *self.mounts(name)]
        steps = [f"mount --bind -o {mode} {source} {root}{target}" for source, target, mode in mounts]
        steps += [
            f"mount -t tmpfs none {root}/tmp",
            f"mount -t proc none {root}/proc",
            f"mount --rbind /dev {root}/dev",
        ]
        inside = ["env", "-i", "--chdir", self.settings["WorkingDir"], *self.settings["Env"], "HOME=/home/skmeans"]
        steps.append("exec " + shlex.join(["chroot", "--userspec", user, str(root), *inside, *arguments]))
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


def test_the_services_finish_a_job_and_the_readmes_status_shows_it(tmp_path, image):
    services, readme = COMPOSE["services"], (ROOT / "README.md").read_text()
    with hosts(services) as network:
        cluster = Cluster(tmp_path, network, image)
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
            shipped = sorted(path.name for path in (cluster.files / "srv/kernels").rglob("*.nbc"))
            for name in SITES:
                assert sorted(path.name for path in (tmp_path / f"{name}-kernels").rglob("*.nbc")) == shipped != []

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

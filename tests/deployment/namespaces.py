"""Hosts in network namespaces of our own, joined by a bridge that lies in one more."""

import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest


def require(*programs):
    """CI must not skip what it is there to check."""
    lacking = [program for program in ("ip", *programs) if not shutil.which(program)]
    if os.geteuid() != 0 or lacking:
        reason = f"it needs root and {', '.join(('ip', *programs))}"
        (pytest.fail if os.environ.get("CI") == "true" and os.geteuid() == 0 else pytest.skip)(reason)


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Host:
    def __init__(self, namespace, address):
        self.address = address
        self.prefix = ["ip", "netns", "exec", namespace]


@contextmanager
def hosts(names):
    tag = f"skm{secrets.token_hex(3)}"
    with ExitStack() as stack:

        def namespace(name):
            if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                pytest.skip("this machine allows no network namespaces")
            stack.callback(ip, "netns", "delete", name)
            return name

        switch, made = namespace(tag), {}
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for number, name in enumerate(names, 1):
            own = namespace(f"{tag}-{name}")
            made[name] = Host(own, f"10.77.0.{number}")
            ip("-n", switch, "link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", own)
            ip("-n", switch, "link", "set", f"port{number}", "master", "bridge0", "up")
            ip("-n", own, "address", "add", f"{made[name].address}/24", "dev", "eth0")
            ip("-n", own, "link", "set", "eth0", "up")
            ip("-n", own, "link", "set", "lo", "up")
        yield made

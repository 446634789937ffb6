"""Nodes of a loopback consortium: python -m skmeans_node.service.launch.attached FOLDER SOCKET_DESCRIPTOR ...

They stop when standard input closes, and remove their folders, which hold copies of the tables. So
nothing is left even if the process that started them is killed.
"""

import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.daemon import Daemon
from skmeans_node.service.process import run_nodes
from skmeans_node.spec.errors import SkmeansError


def main(descriptors: dict[Path, int]) -> None:
    def remove_folders() -> None:
        for folder in descriptors:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()

    daemons = [Daemon(SiteFolder(folder), socket.socket(fileno=number)) for folder, number in descriptors.items()]
    try:
        run_nodes(daemons, stop_with=sys.stdin.fileno(), last=remove_folders)
    except SkmeansError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(dict(zip(map(Path, sys.argv[1::2]), map(int, sys.argv[2::2]), strict=True)))

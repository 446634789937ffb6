"""A node of a loopback consortium: python -m skmeans_node.launch.attached FOLDER SOCKET_DESCRIPTOR

It stops when its standard input closes, and removes its folder, which holds a copy of the table. So
nothing is left even if the process that started it is killed.
"""

import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from skmeans_node.errors import SkmeansError
from skmeans_node.node.process import run_node
from skmeans_node.site.folder import SiteFolder


def main(folder: Path, descriptor: int) -> None:
    def remove_folder() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            folder.parent.rmdir()

    try:
        run_node(SiteFolder(folder), socket.socket(fileno=descriptor), stop_with=sys.stdin.fileno(), last=remove_folder)
    except SkmeansError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

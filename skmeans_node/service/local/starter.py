"""Starts the nodes of a loopback consortium: python -m skmeans_node.service.local.starter FOLDER DESCRIPTOR

This process loads the libraries and the kernels once, and then forks a process for each group of sites that it is told
of through the descriptor. It prints each one's id when it starts and its status when it ends.

The nodes stop when standard input closes, and the folder, which holds copies of the tables, is removed. So nothing is
left even if the process that started them is killed.
"""

import gc
import json
import os
import shutil
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

from skmeans_node.service.local.processes import do_without_pandas


def main(root: Path, orders: Connection) -> NoReturn:
    gc.disable()  # imports make many objects and no garbage
    do_without_pandas()
    from skmeans_node.service.local.nodes import be_nodes, load_what_jobs_need

    load_what_jobs_need()
    gc.freeze()  # a collection in a node would copy every page that they now share
    gc.enable()
    children = []
    with orders, suppress(EOFError):
        for sites in orders.recv():
            pipe, listening = recv_handle(orders), {site: recv_handle(orders) for site in sites}
            if (pid := os.fork()) == 0:
                orders.close()
                be_nodes(root, pipe, listening)
            for descriptor in (pipe, *listening.values()):
                os.close(descriptor)
            children.append(pid)
        _tell(children)
    for _ in children:
        pid, status = os.wait()
        _tell([pid, os.waitstatus_to_exitcode(status)])
    shutil.rmtree(root, ignore_errors=True)
    os._exit(0)


def _tell(numbers: list[int]) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{json.dumps(numbers)}\n".encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Connection(int(sys.argv[2])))

"""Contributors of one row upload to real holders, and the collection is clustered, against the same rows from sites.

Each contributor opens its own two TLS connections, 16 at a time. Of those invited, 30% never come. Of those that come,
1% reach one holder only, and 1% send a value out of bounds. The sites get the valid rows, in the same order.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.common import print_machine, print_table, real_nodes
from benchmarks.sealed import N_COLUMNS, blobs, run
from skmeans_node.arrays import Ints
from skmeans_node.contributions.invitation import Invitation, Ticket, split, words_of
from skmeans_node.service import contributing
from skmeans_node.service.options import make_spec
from skmeans_node.spec import limits
from skmeans_node.spec.model import Model
from tests.contributions.helpers import Holders, names_of

K = 8
NAME = "study"
ABSENT_SHARE, FAULTY_SHARE = 0.3, 0.01
BOTH = 2
AT_ONCE = 16


def upload(invitation: Invitation, contributors: Sequence[tuple[str, Ints, int]]) -> None:
    """As `contributing.send`, for contributors who each have a token, a row and the side that they reach."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(contributing.connect(invitation, side))) for side in range(2)]
        for token, words, reached in contributors:
            own, place = invitation.model_copy(update={"token": token}), f"1/{os.urandom(16).hex()}"
            for side, share in enumerate(split(words[None], os.urandom(16))):
                if reached in (side, BOTH):
                    contributing.ask(connections[side], own, side, "PUT", f"/uploads/{place}", share)
            if reached == BOTH:
                contributing.ask(connections[0], own, 0, "POST", f"/uploads/{place}")


def cpu_seconds(holders: Holders) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in holders.processes.values())


def collect(holders: Holders, rows: np.ndarray, n_together: int) -> np.ndarray:
    """Invites, uploads and closes. It gives the valid rows."""
    client, n_rows, began = holders.client("one"), len(rows), time.perf_counter()
    n_invited, most = round(n_rows / (1 - ABSENT_SHARE)), limits.MAX_INVITATIONS_AT_ONCE
    batches = [client.invite(NAME, min(most, n_invited - at), 1, 1) for at in range(0, n_invited, most)]
    tokens, invited = [token for batch in batches for token in batch["tokens"]][:n_rows], time.perf_counter()
    invitation = Invitation.model_validate(batches[0]["invitation"] | {"token": tokens[0]})

    rng, words, sides = np.random.default_rng(0), words_of(invitation.terms, rows), np.full(n_rows, BOTH)
    half, bad = rng.choice(n_rows, (2, round(FAULTY_SHARE * n_rows)), replace=False)
    sides[half] = rng.integers(2, size=len(half))
    beyond = [-1, invitation.terms.rulers[0].top + 1, 2**40, -(2**63)]
    words[bad, 2 * rng.integers(N_COLUMNS, size=len(bad))] = rng.choice(beyond, len(bad))
    cpu_before, uploading = cpu_seconds(holders), time.perf_counter()
    everyone = list(zip(tokens, words, sides.tolist(), strict=True))
    with ThreadPoolExecutor(AT_ONCE) as crowd:
        groups = (everyone[at : at + n_together] for at in range(0, n_rows, n_together))
        list(crowd.map(partial(upload, invitation), groups))
    cpu, uploaded = cpu_seconds(holders) - cpu_before, time.perf_counter()
    closed = client.close_collection(NAME, without_lost=int((sides == 1).sum()))
    assert closed["contributors"] == n_rows - len(half)

    stored = sum(path.stat().st_size for path in holders.folder("two").state.glob("node.db*"))
    print_table(
        ["invited", "s", "uploads", "s", "a second", "CPU ms at a holder for each", "closed on", "s", "MB stored"],
        [
            [
                *(f"{n_invited:,}", f"{invited - began:.1f}", f"{n_rows:,}", f"{uploaded - uploading:.1f}"),
                *(f"{n_rows / (uploaded - uploading):.0f}", f"{1e3 * cpu / n_rows / 2:.1f}"),
                *(f"{closed['contributors']:,}", f"{time.perf_counter() - uploaded:.1f}", f"{stored / 1e6:.0f}"),
            ]
        ],
    )
    valid = set(range(n_rows)) - {*half.tolist(), *bad.tolist()}
    return rows[sorted(valid, key=lambda at: Ticket.in_token(tokens[at]).id)]


def on_collection(holders: Holders, k: int, **options: Any) -> tuple[Model, float, float, float]:
    """With the seconds, the CPU seconds of all nodes, and the bytes that they sent."""
    client, cpu_before, began = holders.client("one"), cpu_seconds(holders), time.perf_counter()
    job_id = client.submit(make_spec(NAME, k, {"mode": "sealed", **options}))
    *_, view = client.follow(job_id)
    seconds, cpu = time.perf_counter() - began, cpu_seconds(holders) - cpu_before
    assert view["state"] == "done", view["message"]
    sent = 0
    for name in holders.names:
        list(holders.client(name).follow(job_id))
        entries = map(json.loads, holders.run(name, "audit", "--json", "--job", job_id).stdout.splitlines())
        sent += sum(entry["bytes_sent"] for entry in entries if entry["event"] == "done")
    return Model.model_validate_json(client.holding(job_id)["models"][0]), seconds, cpu, sent


def compare(holders: Holders, valid: np.ndarray, has_dealer: bool, privacy: str) -> list[object]:
    """Each side first runs a short job, which loads its tables and kernels."""
    options, brief = {"privacy": privacy, "sizes": True}, {"max_iter": 1, "starts": 1, "columns": ["c1"]}
    roles = {} if has_dealer else {"roles": ["one", "two"]}
    on_collection(holders, 2, **brief, **roles)
    ours, seconds, cpu, sent = on_collection(holders, K, **options, **roles)
    with real_nodes(np.array_split(valid, 2 + has_dealer)) as sites:
        run(sites, 2, **brief)
        theirs = run(sites, K, **options)
    apart = float(np.abs((np.array(ours.centers) - theirs.model.centers) / theirs.model.std).max())
    assert ours.n_rows == len(valid)
    assert privacy != "exact" or (apart < 1e-12 and ours.sizes == theirs.model.sizes), apart
    pairs = (seconds, theirs.seconds), (cpu, theirs.cpu_seconds.sum()), (sent / 1e9, theirs.sent_bytes.sum() / 1e9)
    ratios = (f"{own:.1f} ÷ {other:.1f} = {own / other:.2f}" for own, other in pairs)
    return ["yes" if has_dealer else "no", privacy, *ratios, f"{apart:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contributors", type=int, default=100_000)
    parser.add_argument("--together", type=int, default=1, help="contributors on one connection, to save handshakes")
    parser.add_argument("--privacy", nargs="+", choices=["exact", "blurred"], default=["exact", "blurred"])
    parser.add_argument("--dealer", nargs="+", choices=["yes", "no"], default=["yes"])
    arguments = parser.parse_args()
    print_machine()
    with (
        tempfile.TemporaryDirectory(prefix="skmeans-benchmark-") as root,
        Holders(Path(root), names=("one", "two", "dealer")) as holders,
    ):
        holders.declare(NAME, columns=names_of(N_COLUMNS), bounds={"*": [-50, 50]}, min_contributors=100)
        valid = collect(holders.start().await_links(), blobs(arguments.contributors, K).round(4), arguments.together)
        print_table(
            ["dealer", "privacy", "s, collection ÷ sites", "CPU s", "GB sent", "centres apart, in σ"],
            (
                compare(holders, valid, dealer == "yes", privacy)
                for dealer in arguments.dealer
                for privacy in arguments.privacy
            ),
        )


if __name__ == "__main__":
    main()

"""sk-means, Algorithm 2 of Gheid and Challal (2016), from the agreed columns to a site's labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.features.columns import agree, make_offer
from skmeans_node.methods.merge import merge
from skmeans_node.methods.ring.lloyd import lloyd
from skmeans_node.methods.ring.rounds import Rounds
from skmeans_node.methods.ring.split import split_into_cells
from skmeans_node.methods.ring.verdict import Verdict, choose, publish
from skmeans_node.privacy import blur
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model, Seconds


@dataclass(frozen=True)
class Outcome:
    models: list[Model]  # the recommended one first
    transcript_digest: bytes
    labels: Callable[[], Iterator[tuple[Labels, Floats]]] | None  # of this site's rows, under the first model
    joint_labels: Labels | None = None  # instead, where rows are matched by id; -1 for one that took no part


async def sk_means(party: Party, host: Host, load_seconds: float) -> Outcome:
    began = host.now_seconds()
    offer = make_offer(host.columns, host.columns_are_declared, party.spec.columns, host.n_rows)
    layout = agree(await party.meet(offer), party.cohort.names, host.columns)
    check_size(party, len(layout.names))
    given = None if party.spec.init is None else layout.align(party.spec.init)

    rounds = Rounds(party, host)
    await rounds.standardise(layout)
    check_k(party.spec, rounds.frame.n_rows)

    if party.is_p1:
        starts = await _start(rounds) if given is None else [(len(given), given)]  # line 1
        started = host.now_seconds()
        descents = await lloyd(rounds, starts)  # lines 2 to 10
        seconds = Seconds(load=load_seconds, init=started - began, lloyd=host.now_seconds() - started)
        verdict = await host.compute(lambda: choose(rounds, descents, seconds))
        rounds.end()
        party.broadcast(verdict)
    else:
        await rounds.follow()
        verdict = await party.receive(party.cohort.coordinator, Verdict)

    models = publish(rounds, verdict)
    centers = np.empty((len(models[0].centers), len(models[0].columns)))
    centers[:, rounds.frame.layout.shown_order] = models[0].centers
    return Outcome(models, rounds.transcript_digest, lambda: rounds.answers.partition.label(centers))


async def _start(rounds: Rounds) -> list[tuple[int, Floats]]:
    """Where the paper draws k rows at random, split the pooled data into cells and merge those."""
    spec, frame = rounds.party.spec, rounds.frame
    rng = np.random.default_rng(spec.seed)
    cells, counts = await split_into_cells(rounds, rng)

    def merge_for_every_k() -> list[tuple[int, Floats]]:
        return [
            (k, frame.grid.mean + centers * frame.grid.scale)
            for k in spec.ks
            for centers in merge(frame.scaled(cells), counts, k, spec.n_starts, rng)
        ]

    return await rounds.host.compute(merge_for_every_k)


def check_size(party: Party, n_features: int) -> None:
    n_values = party.spec.n_starts * sum(party.spec.ks) * n_features
    if n_values > limits.MAX_ROUND_VALUES:
        raise JobError(
            f"starts × clusters × columns comes to {n_values:,}, and the limit is {limits.MAX_ROUND_VALUES:,}; "
            "lower --starts or k, or choose fewer columns"
        )


def check_k(spec: JobSpec, n_rows: float) -> None:
    if spec.privacy == "blurred" and spec.k_max > blur.largest_k(n_rows):
        raise JobError(
            f"k may be at most a tenth of the rows, which is {blur.largest_k(n_rows)} here, "
            "so that no cluster shows single rows; lower k"
        )
    if spec.k_max > n_rows:
        raise JobError(f"k={spec.k_max} is more than the {n_rows:.0f} rows of all sites together; lower k")

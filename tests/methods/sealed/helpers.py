"""Three role holders in memory, ways to cut a table, and Lloyd's iteration in plain integers."""

import asyncio
from collections import defaultdict

import numpy as np

from skmeans_node.mpc.correlations import Correlations
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, as_words
from skmeans_node.mpc.streams import Streams
from skmeans_node.spec.wire import digest
from skmeans_node.tables.table import Table


class Channels:
    def __init__(self, position, queues):
        self.position, self.queues = position, queues

    def send_bytes(self, to, data):
        self.queues[self.position, to].put_nowait(data)

    async def receive_bytes(self, sender):
        return await self.queues[sender, self.position].get()


async def at_once(work):
    return work()


def on_shares(program, *inputs):
    """`await program(engine, *shares)` at two holders and a dealer. The result is opened."""
    stream, queues = KeyStream(digest("inputs")), defaultdict(asyncio.Queue)
    masks = [stream.draw(np.shape(values)) for values in inputs]
    rests = [as_words(values) - mask for values, mask in zip(inputs, masks, strict=True)]

    def site(position, shares):
        roles, link = Roles(position, 3, [0, 1], [0, 1], 2), Streams(Channels(position, queues), at_once)
        source = Correlations(roles, link, lambda other, purpose: digest(*sorted((position, other)), purpose))
        return link.run(lambda: program(Engine(roles, link, source), *shares))

    async def all_three():
        return await asyncio.gather(site(0, masks), site(1, rests), site(2, [np.zeros_like(m) for m in masks]))

    first, second, _ = asyncio.run(all_three())
    return first ^ second if first.dtype == np.uint8 else (first + second).view(np.int64)


def names_of(rows):
    return [f"c{number}" for number in range(1, rows.shape[1] + 1)]


def as_init(centers):
    return dict(zip(names_of(centers), centers.T, strict=True))


def cut(rows, split, n_sites, rng):
    """Tables whose joint table is `rows`, shuffled, and a dealer if they need one. Row i has the id `row i`."""
    names, ids, tables = np.array(names_of(rows)), np.array([f"row {at}" for at in range(len(rows))]), []
    owners = rng.integers(n_sites, size=rows.shape)
    owners[: 10 * n_sites, 0] = np.arange(10 * n_sites) % n_sites  # the ten-row rule
    for site in range(n_sites):
        values, own_names, own_ids = rows, names, ids
        if split == "rows":
            values, own_ids = rows[owners[:, 0] == site], ids[owners[:, 0] == site]
        elif split == "columns":
            columns = np.array_split(np.arange(len(names)), n_sites)[site]
            strangers = rng.normal(size=(site + 1, len(columns))) * 1e6
            values, own_names = np.concatenate([rows[:, columns], strangers]), names[columns]
            own_ids = np.append(ids, [f"only at {site}: {at}" for at in range(site + 1)])
        else:
            held = (owners == site).any(axis=1)
            values, own_ids = np.where(owners == site, rows, np.nan)[held], ids[held]
        order = rng.permutation(len(values))
        tables.append(Table.from_array(values[order], own_names.tolist(), own_ids[order].tolist()))
    return tables + [None] * (n_sites == 2)


def nearest(points, centers):
    return np.square(points[:, None] - centers).sum(axis=2).argmin(axis=1)


def integer_lloyd(rows, init, model):
    """The centres in the data's units, the sizes and the labels, on the model's public grid."""
    mean, step = np.array(model.mean), np.array(model.scale) * model.sealed.step
    points, centers = (
        np.nan_to_num(np.rint((each - mean) / step)).astype(np.int64).astype(object) for each in (rows, init)
    )
    for _ in range(model.n_iter):
        labels = nearest(points, centers)
        sizes = np.bincount(labels, minlength=len(centers)).tolist()
        for cluster, size in enumerate(sizes):
            if size:
                centers[cluster] = (2 * points[labels == cluster].sum(axis=0) + size) // (2 * size)
    return mean + centers.astype(np.int64) * step, sizes, nearest(points, centers)


def labels_by_id(ending, site):
    table = ending.site_labels[site]
    return dict(zip(table["id"].to_pylist(), table["cluster"].to_pylist(), strict=True))

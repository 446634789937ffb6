"""Ways to cut a table, and Lloyd's iteration in plain integers."""

import numpy as np

from skmeans_node.tables.table import Table


def names_of(rows):
    return [f"c{number}" for number in range(1, rows.shape[1] + 1)]


def as_init(centers):
    return dict(zip(names_of(centers), centers.T, strict=True))


def cut(rows, split, n_sites, rng, *, dealer=True):
    """Tables whose joint table is `rows`, shuffled, and a dealer for two. Row i has the id `row i`."""
    names, ids, tables = np.array(names_of(rows)), np.array([f"row {at}" for at in range(len(rows))]), []
    owners = rng.integers(n_sites, size=rows.shape)
    owners[: 10 * n_sites, 0] = np.arange(10 * n_sites) % n_sites  # the ten-row rule
    for site in range(n_sites):
        values, own_names, own_ids = rows, names, ids
        if split == "rows":
            values, own_ids = rows[owners[:, 0] == site], ids[owners[:, 0] == site]
        elif split == "columns":
            columns = np.array_split(np.arange(len(names)), n_sites)[site]
            strangers = np.abs(rng.normal(size=(site + 1, len(columns)))) * 1e6
            values, own_names = np.concatenate([rows[:, columns], strangers]), names[columns]
            own_ids = np.append(ids, [f"only at {site}: {at}" for at in range(site + 1)])
        else:
            held = (owners == site).any(axis=1)
            values, own_ids = np.where(owners == site, rows, np.nan)[held], ids[held]
        order = rng.permutation(len(values))
        tables.append(Table.from_array(values[order], own_names.tolist(), own_ids[order].tolist()))
    return tables + [None] * (n_sites == 2 and dealer)


def nearest(points, centers, present=None):
    counted = 1 if present is None else present[:, None]
    return (np.square(points[:, None] - centers) * counted).sum(axis=2).argmin(axis=1)


def integer_lloyd(rows, init, model):
    """The centres in the data's units, the sizes and the labels, on the model's public grid. A blank row has None."""
    mean, step = np.array(model.mean), np.array(model.scale) * model.sealed.step
    points, centers = (
        np.nan_to_num(np.rint((each - mean) / step)).astype(np.int64).astype(object) for each in (rows, init)
    )
    takes_part = ~np.isnan(rows).all(axis=1)
    present = ~np.isnan(rows) | (model.fill == "mean")
    for _ in range(model.n_iter):
        labels = np.where(takes_part, nearest(points, centers, present), -1)
        sizes = [int((labels == cluster).sum()) for cluster in range(len(centers))]
        for cluster in np.flatnonzero(sizes):
            counts = np.maximum(present[labels == cluster].sum(axis=0), 1).astype(object)
            centers[cluster] = (2 * points[labels == cluster].sum(axis=0) + counts) // (2 * counts)
    return mean + centers.astype(np.int64) * step, sizes, np.where(takes_part, nearest(points, centers, present), None)


def labels_by_id(ending, site):
    table = ending.site_labels[site]
    return dict(zip(table["id"].to_pylist(), table["cluster"].to_pylist(), strict=True))

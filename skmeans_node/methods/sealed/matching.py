"""Which row of the joint table each id is, without showing an id.

Every site's hashed ids go once round the data sites, and each blinds them with its own fresh scalar. The dealer, or
else the first holder, compares the resulting tags and numbers the rows. The numbering follows from secret shuffles,
not from the tags, so a repeat with fresh scalars builds the same table and gives the same result.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Ints
from skmeans_node.crypto import curve
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, Shares, as_words
from skmeans_node.mpc.streams import Streams
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError, Refusal, TableError
from skmeans_node.spec.fields import Split
from skmeans_node.tables.table import Table

BATCH_IDS = 8_192
UNMATCHED = -1
_POINT_WORDS = curve.POINT_BYTES // 8


def checked_ids(table: Table) -> pa.Array:
    if (chunks := table.ids()) is None:
        raise Refusal("it has no id column to match rows by; set `id` for the dataset, or give --id", rule="id")
    ids, name = pc.fill_null(chunks.combine_chunks(), ""), table.id_name
    if (blank := pc.index(ids, "").as_py()) >= 0:
        message = f"data row {blank + 1:,} has no id in the column {name!r}; every row needs one"
        raise TableError(message, public="one of its rows has no id")
    codes = ids.dictionary_encode().indices.to_numpy()  # numbered by first appearance
    if len(repeats := np.flatnonzero(codes != np.arange(len(codes)))):
        rows = f"{codes[repeats[0]] + 1:,} and {repeats[0] + 1:,}"
        message = f"data rows {rows} have the same id in the column {name!r}; keep one row for each id"
        raise TableError(message, public="it holds duplicate ids")
    return ids


async def match(
    roles: Roles,
    streams: Streams,
    split: Split,
    counts: Mapping[int, int],
    ids: pa.Array | None,
    random_bytes: bytes,
    shuffles: KeyStream,
) -> tuple[int, Ints]:
    """The joint table's number of rows, and the place in it of each of this site's rows."""
    order = shuffles.permutation(counts.get(roles.position, 0))  # a file's own order may follow a value
    tags = await _blind_all(roles, streams, counts, None if ids is None else ids.take(order), random_bytes)
    if roles.position == roles.matcher:
        n_rows, of_sites = _number_rows(tags, split, shuffles)
        _require_overlap(n_rows)
        for site in range(roles.n_sites):
            if site != roles.position:
                await streams.send(site, as_words(np.append(n_rows, of_sites.get(site, []))))
        shuffled = of_sites.get(roles.position, order)
    else:
        answer = (await streams.receive(roles.matcher, (1 + len(order),))).view(np.int64)
        n_rows, shuffled = int(answer[0]), answer[1:]
        _require_overlap(n_rows)
    matched = shuffled[shuffled != UNMATCHED]
    in_range = n_rows <= sum(counts.values()) and ((matched >= 0) & (matched < n_rows)).all()
    if not in_range or len(np.unique(matched)) != len(matched):
        raise ProtocolError("the numbering of the rows cannot be true")
    places = np.empty(len(order), np.int64)
    places[order] = shuffled
    return n_rows, places


async def _blind_all(
    roles: Roles, streams: Streams, counts: Mapping[int, int], ids: pa.Array | None, random_bytes: bytes
) -> dict[int, list[Shares]]:
    """At the matcher, each data site's tags in batches (ids, 4)."""
    ring = roles.data_sites
    tags: dict[int, list[Shares]] = {site: [] for site in ring}
    for first in range(0, max(counts.values()), BATCH_IDS):
        shapes = [(max(0, min(BATCH_IDS, counts[site] - first)), _POINT_WORDS) for site in ring]
        if ids is not None:
            at, scalar = ring.index(roles.position), curve.scalar_from(random_bytes)
            points = _blinded(scalar, curve.hash_to_points(ids[first : first + BATCH_IDS].to_pylist()))
            for step in range(1, len(ring)):
                await streams.send(ring[(at + 1) % len(ring)], points)
                await streams.flush()
                points = _blinded(scalar, (await streams.receive(ring[at - 1], shapes[at - step])).tobytes())
            if roles.position != roles.matcher:
                await streams.send(roles.matcher, points)
        if roles.position == roles.matcher:
            for at, owner in enumerate(ring):
                last = ring[at - 1]
                tags[owner].append(points if last == roles.position else await streams.receive(last, shapes[at]))
    return tags


def _blinded(scalar: bytes, points: bytes) -> Shares:
    return np.frombuffer(curve.blind(scalar, points), "<u8").reshape(-1, _POINT_WORDS)


def _number_rows(tags: Mapping[int, list[Shares]], split: Split, shuffles: KeyStream) -> tuple[int, dict[int, Ints]]:
    lists = [np.concatenate(batches).view(f"S{curve.POINT_BYTES}").ravel() for batches in tags.values()]
    _, first_seen, which, n_holders = np.unique(
        np.concatenate(lists), return_index=True, return_inverse=True, return_counts=True
    )
    kept = np.flatnonzero(n_holders >= (len(lists) if split == "columns" else 1))
    places = np.full(len(first_seen), UNMATCHED)
    places[kept[np.argsort(first_seen[kept])]] = shuffles.permutation(len(kept))
    return len(kept), dict(zip(tags, np.split(places[which], np.cumsum([len(each) for each in lists])), strict=False))


def _require_overlap(n_rows: int) -> None:
    if n_rows < 1:
        raise JobError(
            "no id is held by every site; check that the sites spell their ids alike, or use --split cells",
            option="split",
        )
    if n_rows < limits.MIN_ROWS:
        raise JobError(f"fewer than {limits.MIN_ROWS} ids are held by every site, too few to hide a row")

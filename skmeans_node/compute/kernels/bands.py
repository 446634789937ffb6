"""A second line of bounds (Yinyang), for models whose rows are dear to score in full.

The centres are cut by index into at most TILE bands, and each row keeps a floor under its distance
to each band's other centres. One fast centre then wears down one floor, not the row's whole lead,
and only that band is scored again. This only ever confirms a label: a row in doubt is scored in full.
Like leads, the bounds are stored net of the travel so far, so that a round does not rewrite them.
"""

import math
from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Ints, Labels
from skmeans_node.compute.jit import inlined
from skmeans_node.compute.kernels.score import BASE, RADIUS, Tile, add_if_present, prefetch_sketch
from skmeans_node.compute.kernels.simd import (
    count_bits,
    fill,
    fold_to_four,
    item,
    lane_bits,
    lane_numbers,
    lane_of,
    least,
    load,
    load_four,
    lowest_bit,
    multiply_add,
    prefetch,
    repeat_four,
    sqrt,
    store,
    take,
    where,
)
from skmeans_node.compute.kernels.sketch import (
    FLOOR,
    GROUP,
    MARGIN,
    Singles,
    SketchedCenters,
    band_size,
    relative_error,
)
from skmeans_node.compute.kernels.vector import TILE, Vector, aligned_zeros
from skmeans_node.compute.workspace import Workspace

MIN_CENTERS = 24
MIN_PRODUCTS = 4096  # k · d; under this, scoring a row costs less than looking after its floors
_BANDS_PER_OPEN = 8  # with more of its bands open, a row is better scored in full, which renews them all
_STEP = TILE // GROUP  # slots that one vector of weights covers
_AHEAD = 4  # rows
_BATCH = 16  # rows that take each step together, so that one's wait is another's work


class Bands(NamedTuple):
    floors: Singles  # (n, TILE), plus the band's travel; empty if the model does without
    radii: Singles  # (n, 2): a bound on the distance to its own centre, less that one's travel; its BASE
    fresh: Singles  # (TILE · TILE,): a tile's floors, by band
    wanted: Ints  # (_BATCH,): each row's bands to score, as bits


def bands_for(k: int, n_rows: int, d: int, workspace: Workspace) -> Bands:
    n = n_rows if k >= MIN_CENTERS and k * d >= MIN_PRODUCTS else 0
    fresh = aligned_zeros((TILE * TILE,), np.float32)
    fresh[:] = np.inf
    return Bands(
        workspace.zeros(n * TILE, np.float32).reshape(n, TILE),
        workspace.zeros(n * 2, np.float32).reshape(n, 2),
        fresh,
        np.zeros(_BATCH, np.int64),
    )


@inlined
def _prefetch_bounds(bands: Bands, row: int) -> None:
    prefetch(bands.floors, (row, 0))
    prefetch(bands.floors, (row, TILE - 1))
    prefetch(bands.radii, (row, 0))


@inlined
def record(bands: Bands, centers: SketchedCenters, tile: Tile, queue: Ints, first: int, lanes: int) -> None:
    """Keep the floors of the tile that was just scored."""
    k = len(centers.exact)
    size = band_size(k)
    winners, base = load(tile.winners, 0), load(tile.verdicts, (BASE, 0))
    for band, start in enumerate(range(0, k, size)):
        lowest = fill(np.float32(np.inf))
        for cluster in range(start, min(start + size, k)):
            score = load(tile.scores, (cluster, 0))
            lowest = where((score < lowest) & (winners != cluster), score, lowest)
        floor = (sqrt(lowest + base) + item(centers.band_travels, band)) * (1 - MARGIN)
        store(bands.fresh, band * TILE, floor)
    for lane in range(lanes):
        row, travel = item(queue, first + lane), item(centers.travels, item(tile.winners, lane))
        _prefetch_bounds(bands, item(queue, first + TILE + lane))
        store(bands.floors, (row, 0), take(bands.fresh[lane:], lane_numbers(TILE) * TILE))
        bands.radii[row, 0] = item(tile.verdicts, (RADIUS, lane)) - travel * (1 - MARGIN)
        bands.radii[row, 1] = item(tile.verdicts, (BASE, lane))


@inlined
def _renew(bands: Bands, centers: SketchedCenters, expiries: Singles, row: int, label: int) -> int:
    """The bands that may hold a nearer centre, as bits. If there is none, the row gets a new expiry."""
    radius = item(bands.radii, (row, 0)) + item(centers.travels, label)
    leads = load(bands.floors, (row, 0)) - load(centers.band_travels, 0) - radius
    open_bands: int = lane_bits(leads > 0.0) ^ (2**TILE - 1)
    if not open_bands:
        store(expiries, row, (least(leads) + item(centers.drifts, label)) * np.float32(1 - MARGIN))
    return open_bands


@inlined
def _score_row(sketches: Singles, d: int, has_gaps: bool, centers: SketchedCenters, row: int, group: int) -> Vector:
    """Score a row against one group. This reads on into the next row, whose cells meet weights of zero."""
    weights = centers.weights_by_four
    products = others = fill(np.float32(0))  # two sums, so that neither waits for its last result
    for slot in range(0, d, 2 * _STEP):
        y, next_y = repeat_four(sketches, row * d + slot), repeat_four(sketches, row * d + slot + _STEP)
        weight, next_weight = load(weights, (group, slot * GROUP)), load(weights, (group, slot * GROUP + TILE))
        if has_gaps:
            products, others = (
                add_if_present(y * 4.0, weight, products),
                add_if_present(next_y * 4.0, next_weight, others),
            )
        else:
            products, others = multiply_add(y, weight, products), multiply_add(next_y, next_weight, others)
    if has_gaps:
        return fold_to_four(products + others) * 0.25 + load_four(centers.gap_biases, group * GROUP)
    return fold_to_four(products + others) + load_four(centers.biases, group * GROUP)


@inlined
def _score_band(
    sketches: Singles, d: int, has_gaps: bool, bands: Bands, centers: SketchedCenters, row: int, label: int, band: int
) -> None:
    """Tighten the band's floor and, if the row's own centre is in it, the radius."""
    size = band_size(len(centers.exact)) // GROUP
    base, lowest = item(bands.radii, (row, 1)), np.float32(np.inf)
    for group in range(band * size, min((band + 1) * size, len(centers.weights))):
        squares = _score_row(sketches, d, has_gaps, centers, row, group) + base
        member = label - group * GROUP
        if 0 <= member < GROUP:
            error = relative_error(d)
            slack = item(centers.slacks, label) + 2 * error / (1 - error) * (base + FLOOR) + 2 * FLOOR
            radius = math.sqrt(lane_of(squares, member) + slack) * (1 + MARGIN)
            store(bands.radii, (row, 0), np.float32(radius - item(centers.travels, label) * (1 - MARGIN)))
        squares = where(squares > 0.0, squares, 0.0)
        lowest = min(lowest, least(where(lane_numbers(GROUP) == member, np.inf, squares)))
    floor = (math.sqrt(lowest) + item(centers.band_travels, band)) * np.float32(1 - MARGIN)
    store(bands.floors, (row, band), floor)


@inlined
def screen(
    sketches: Singles,
    d: int,
    has_gaps: bool,
    bands: Bands,
    centers: SketchedCenters,
    labels: Labels,
    expiries: Singles,
    queue: Ints,
    n_queued: int,
    hopeful: Ints,
) -> tuple[int, int]:
    """Leave in the queue only the rows in doubt. Returns their number, and the distances computed."""
    k = len(centers.exact)
    size = band_size(k)
    most_open = 1 + k // size // _BANDS_PER_OPEN
    n_left = n_hopeful = n_scored = 0
    for i in range(n_queued):
        _prefetch_bounds(bands, item(queue, i + TILE))
        row = item(queue, i)
        n_open = count_bits(_renew(bands, centers, expiries, row, item(labels, row)))
        store(queue, n_left, row)
        store(hopeful, n_hopeful, row)
        n_left += n_open > most_open
        n_hopeful += 0 < n_open <= most_open
    wanted = bands.wanted
    for first in range(0, n_hopeful, _BATCH):
        batch = min(_BATCH, n_hopeful - first)
        for i in range(batch):  # its own band first: a tighter radius may close the others
            store(wanted, i, 1 << (item(labels, item(hopeful, first + i)) // size))
        for wave in range(2):
            for i in range(batch):
                row, todo = item(hopeful, first + i), item(wanted, i)
                if wave == 0:
                    prefetch_sketch(sketches, item(hopeful, first + i + _AHEAD), d)
                while todo:
                    _score_band(sketches, d, has_gaps, bands, centers, row, item(labels, row), lowest_bit(todo))
                    n_scored += 1
                    todo &= todo - 1
            for i in range(batch):
                row = item(hopeful, first + i)
                store(wanted, i, _renew(bands, centers, expiries, row, item(labels, row)))
        for i in range(batch):
            store(queue, n_left, item(hopeful, first + i))
            n_left += item(wanted, i) != 0
    return n_left, n_scored * size

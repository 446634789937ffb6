"""Loading all that a job needs before it comes: late imports, and each kernel, by a call on next to no rows.

After an install a kernel is compiled at that call. `tests/node/test_warm_up.py` shows that no job needs another.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import numpy as np

from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.compute.jit import NotCompiled, only_loading
from skmeans_node.compute.kernels import resamples, summaries, validity
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Grid
from skmeans_node.features.feature import Feature
from skmeans_node.methods.merge import merge
from skmeans_node.mpc.transfer import kernels as transfer
from skmeans_node.spec.wire import Message

_IMPORTED_LATE = ("tables.convert", "tables.readers.arrow", "tables.readers.delimited", "methods.ring.skmeans")
_IMPORTED_FOR_SOME = ("analyses.stability.sample", "methods.dp.fit", "methods.sealed.job")

_POINT, _ONE, _INDEX, _LABEL = np.zeros((1, 1)), np.ones(1), np.zeros(1, np.int64), np.zeros(1, np.int32)
_ROWS = np.array([[0.0], [np.nan]])
_ROWS.flags.writeable = False  # as a table is
_GRID = Grid(mean=0 * _ONE, scale=_ONE, origin=0 * _ONE, step=_ONE, reach=1, fill=False)


def for_common_jobs() -> None:
    for module in _IMPORTED_LATE:
        import_module(f"skmeans_node.{module}")
    for step in _COMMON_STEPS:
        step()


def for_every_job() -> None:
    """A node does this when it is idle."""
    for_common_jobs()
    for module in _IMPORTED_FOR_SOME:
        import_module(f"skmeans_node.{module}")
    _resamples()
    _clipped_rows()
    _transfers()


def messages() -> None:
    """Build their validators. That must not happen on one thread while another uses them."""
    for kind in Message.kinds():
        kind.model_rebuild()


def in_two_processes(on_compiling: Callable[[], None]) -> None:
    """`for_common_jobs`, with a forked helper if there is anything to compile. The caller must have no threads."""
    with suppress(NotCompiled), only_loading():
        return for_common_jobs()
    on_compiling()
    if (helper := os.fork()) == 0:
        try:
            for step in reversed(_COMMON_STEPS):
                step()
        finally:
            os._exit(0)
    try:
        for_common_jobs()
    finally:
        os.waitpid(helper, 0)


def _clusters() -> None:
    partition = LocalPartition(_ROWS, [Feature(0)])
    partition.prepare(_GRID, None)
    partition.tally({0: _POINT})
    list(partition.label(_POINT))


def _columns() -> None:
    partition = LocalPartition(_ROWS, [Feature(0)])
    partition.spread(1)
    partition.moments(None)


def _checks_and_profile() -> None:
    validity.sum_of_silhouettes(_POINT, _LABEL, _POINT, _POINT, _ONE, 1)
    validity.histograms_along(_POINT, _ONE, _POINT, _POINT, _ONE, 1)
    validity.multiples(_POINT, _INDEX, _POINT + 1)
    no_rows, no_labels, no_sums = _ROWS[:0], _LABEL[:0], np.zeros((0, 0, 0), np.int64)
    summaries.take_rows(0, no_labels, _INDEX, 1, _INDEX, _INDEX)
    summaries.count_below(no_rows, _INDEX, _INDEX[:0], _INDEX, _INDEX, _POINT, _INDEX[None])
    summaries.count_steps(no_rows, _INDEX, _ONE, _ONE, 1.0, _POINT)
    summaries.add_sums(_POINT[:0], 0, no_labels, _POINT, _ONE, 1.0, no_sums, _INDEX, no_sums)
    summaries.name_sets(0, no_labels, _INDEX)
    summaries.name_values(0, _ONE, _INDEX)


def _start() -> None:
    merge(np.eye(2), np.ones(2), 1, 1, np.random.default_rng(0))


_COMMON_STEPS = (_clusters, _columns, _checks_and_profile, _start)  # the first takes as long as the rest


def _resamples() -> None:
    points, draws = np.zeros((0, 0, 0), np.float32), np.zeros((0, 0, 0), np.uint8)
    rows = resamples.TiledRows(points, _POINT, _INDEX, _ONE, _INDEX, _POINT, draws)
    sums = np.zeros((0, 0, 0, 0))
    tallies = resamples.Tallies(_LABEL, _POINT, _POINT, _ONE, 1.0, draws.astype(np.int16), sums.astype(np.int64), sums)
    resamples.reassign(rows, tallies, _INDEX, points, _LABEL.astype(np.int16))


def _clipped_rows() -> None:
    rows, asked = ClippedRows(_ROWS, [Feature(0)], -_ONE, _ONE), np.ones(1, bool)
    rows.marginals(_ONE, _ONE, asked)
    rows.octaves(_ONE, _ONE, asked)
    rows.spreads(_GRID, _POINT, _ONE)


def _transfers() -> None:
    rows, cube = np.zeros((0, 2), np.uint64), np.zeros((0, 0, 0), np.uint64)
    low, high = rows.astype(np.uint32), cube.astype(np.uint8)
    transfer.transpose(np.zeros((128, 0), np.uint64), cube)
    transfer.xor_block(rows, np.uint64(0), np.uint64(0))
    transfer.xor_tweaks(rows, _INDEX, rows)
    transfer.xor_rows(rows, rows, rows)
    transfer.offer_lines(rows, rows, rows, rows, 0, rows, low, high)
    transfer.take_lines(rows, rows, 0, rows, low, high)

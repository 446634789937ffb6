"""From the agreed columns to the feature plan, in rounds that every site works out for itself.

First the sites count which columns enough of them fill. Under noise they then place the fences. Last come the
moments, and with them which columns hold just two values; those give the scales.
A job that needs quantiles first measures the columns as the table holds them.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import EXTREME_RANK, Partition
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.methods.order_statistics import has_clips, or_else, robust_variances, with_limits
from skmeans_node.methods.two_valued import declared_pairs, with_counted_pairs
from skmeans_node.methods.units import columns_in_doubt
from skmeans_node.privacy.fences import LIMITS, FenceSearch
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import Fill, JobSpec
from skmeans_node.stats.filled import FilledColumns
from skmeans_node.stats.filter_votes import FilterVotes
from skmeans_node.stats.moments import PooledMoments, ProfileMoments, RoughMoments
from skmeans_node.stats.tails import TailCounts
from skmeans_node.tables.names import column_key

_SPARE_EXTREMES = 7  # beyond the smallest publishable tail, so that one site's tail alone stands clear of the noise
_DOUBT_ROWS = 4.0  # that noise may seem to move, in a collection's flag


@dataclass(frozen=True)
class OtherRows:
    """Rows that no site holds, and that have been measured already."""

    filled: Collection[str]
    are_all: bool  # of the job's rows
    bounds: Mapping[str, Sequence[float]]  # by the key of each numeric column
    joined: Callable[[Layout, Fill, PooledScale | None], PooledScale]  # with the sites' frame


async def plan_features(
    rounds: Rounds, layout: Layout, open_rows: Callable[[Layout], Partition], others: OtherRows | None = None
) -> PooledScale:
    """It leaves the site's rows prepared in `rounds.rows`, and the frame in `rounds.known`."""
    host, spec = rounds.host, rounds.party.spec
    open_as = partial(open_own_rows, rounds, open_rows=open_rows)

    rows = await open_as(layout.plain)
    offered, layout = layout, await _filled_columns(rounds, layout, others.filled if others else ())
    if spec.where is not None:
        layout = await _beyond_the_filter(rounds, layout)
    if layout.inputs != offered.inputs:
        rows = await open_as(layout.plain)

    robust = np.full(len(layout.keys), np.nan)
    if others is not None:
        frame = others.joined(layout, spec.fill, None if others.are_all else await measure_columns(rounds))
    elif spec.scale == "robust" or has_clips(layout) or not layout.has_transforms:
        frame = await measure_columns(rounds)
        layout = await with_limits(rounds, frame, layout)
        if spec.scale == "robust":
            robust = await robust_variances(rounds, frame, layout)
    if layout.has_transforms:
        plain, rows = rows, await open_as(layout)
        rows.share_versions(plain)
        plain.partition.close()
        frame = await measure_columns(rounds)
    frame = await with_counted_pairs(rounds, frame) if others is None else frame.with_pairs(_pairs_of(frame, others))
    robust[frame.plan.is_two_valued] = np.nan  # they keep their variance, as two levels do
    rounds.known.frame = frame = frame.rescaled(layout, spec.scale, or_else(robust, frame.variance))
    warn_of_changed_values(rounds, {*layout.names, *(column.name for column in layout.inputs)})
    host.doubt_units(await columns_in_doubt(rounds))
    await host.compute(lambda: rows.prepare(frame))
    return frame


async def open_own_rows(rounds: Rounds, layout: Layout, open_rows: Callable[[Layout], Partition]) -> OwnRows:
    """Later queries are about these."""
    host, level = rounds.host, rounds.level
    n_extremes = max(EXTREME_RANK, math.ceil(level.fewest_rows) + _SPARE_EXTREMES)
    rounds.rows = await host.compute(
        lambda: OwnRows(layout, rounds.columns, open_rows(layout), level.fewest_values, n_extremes)
    )
    return rounds.rows


async def measure_columns(rounds: Rounds, kind: type[PooledMoments | ProfileMoments] = PooledMoments) -> PooledScale:
    """The fences and the moments of `rounds.rows`, with no scaling yet."""
    host, rows, layout = rounds.host, rounds.rows, rounds.rows.layout
    fences = value_limits = Interval.unbounded(len(layout.keys))
    if rounds.level.count_noise:  # exact totals show every row anyway
        fences, value_limits = await _find_fences(rounds, layout)
        if host.fences_extremes:
            await host.compute(lambda: rows.fence(fences))
    elif kind is ProfileMoments and rounds.party.spec.profile:  # no interval may pass them
        value_limits = await _exact_limits(rounds, layout)
    limits = packed(np.stack([value_limits.low, value_limits.high]))
    query = kind(inputs=layout.inputs, fill=rounds.party.spec.fill, value_limits=limits)
    return query.frame(await rounds.agreed(query), "none", fences)


async def _filled_columns(rounds: Rounds, layout: Layout, filled_by_others: Collection[str]) -> Layout:
    """A column's totals would be those of the few sites that fill it, so none of them is opened."""
    names, spec = [column.name for column in layout.inputs], rounds.party.spec
    n_sites = await rounds.agreed(FilledColumns(inputs=names, text_elsewhere=layout.text_elsewhere))
    # Those rows' moments are known, so beside them a lone site is as exposed as one of two.
    n_sites |= {name: max(2, n_sites[name] or layout.min_sites) for name in filled_by_others}
    if mixed := [name for name in layout.text_elsewhere if n_sites[name]]:
        for column in rounds.host.columns:
            if column.is_text and column.problem is not None and column_key(column.name) in map(column_key, mixed):
                raise column.problem
    kept = layout.without([name for name in names if not n_sites[name]], "it is empty, or nearly so, at every site")
    kept = kept.without(
        [name for name in names if 0 < n_sites[name] < layout.min_sites],
        f"fewer than {layout.min_sites} sites have values in it, so its totals would show theirs (rule: min_sites)",
    )
    hint = "; --where may leave too few rows" if spec.where is not None else ""
    return _unless_needed(kept, layout, spec, hint)


async def _beyond_the_filter(rounds: Rounds, layout: Layout) -> Layout:
    """The rows that the filter leaves out are held to `min_sites` too, as a job with no filter gives their totals."""
    host, names = rounds.host, [column.name for column in layout.summarised.inputs]
    rounds.rows.filtered_out = {column_key(each.name): at in host.filtered_out for at, each in enumerate(host.columns)}
    sides = await rounds.agreed(FilterVotes(inputs=names))
    exposed = [name for name in names if 0 < sides.n_leaving[name] < layout.min_sites]
    if exposed and max(sides.n_leaving.values()) < layout.min_sites:
        raise JobError(
            f"--where leaves out rows at fewer than {layout.min_sites} sites, so this job and one with no filter would "
            "together show those sites' totals; use a filter that leaves out rows at more sites, or a cohort without "
            "those that it singles out (rule: min_sites)"
        )
    reason = (
        f"--where leaves out its values at fewer than {layout.min_sites} sites, so a job with no filter would show "
        "their totals (rule: min_sites)"
    )
    if profiled := [column.name for column in layout.beside if column.name in exposed]:
        raise JobError(f"the column '{profiled[0]}' cannot be profiled: {reason}")
    kept = replace(layout.without(exposed, reason), n_sites_with_rows=sides.n_keeping)
    return _unless_needed(kept, layout, rounds.party.spec)


def _unless_needed(kept: Layout, layout: Layout, spec: JobSpec, hint: str = "") -> Layout:
    """A job goes on without a column only if it did not name it, and has others."""
    if kept.inputs != layout.inputs and (spec.columns or spec.init or not kept.inputs):
        name = next(column.name for column in layout.inputs if column.name in kept.left_out)
        raise JobError(f"the column '{name}' cannot be used: {kept.left_out[name]}{hint}")
    return kept


def _pairs_of(frame: PooledScale, others: OtherRows) -> Floats:
    bounds = np.array([others.bounds.get(key, (-np.inf, np.inf)) for key in frame.layout.keys]).T
    return declared_pairs(frame.layout, Interval(*bounds), frame.grid.mean, frame.variance, _DOUBT_ROWS / frame.counts)


async def _find_fences(rounds: Rounds, layout: Layout) -> tuple[Interval, Interval]:
    """The fences, and the limits within which the columns' values lie."""
    _, center, variance = (await rounds.agreed(RoughMoments(inputs=layout.inputs)))[1:].reshape(3, -1)
    search = FenceSearch(center, variance, layout.is_one_hot, rounds.level.fewest_rows)

    async def step(*also: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        below, above = (
            np.column_stack([thresholds, np.tile(more, (len(center), 1))])
            for thresholds, more in zip(search.thresholds, also, strict=True)
        )
        below, above = await rounds.agreed(TailCounts.of(layout.names, below, above, rounds.party.n_sites))
        search.absorb(np.stack([below[:, 0], above[:, 0]]))
        return below[:, 1:], above[:, 1:]

    beyond_limits = await step(*LIMITS)
    while search.asked.any():
        await step((), ())
    fences = search.fences()
    # Two levels of which one is too rare to publish count as constant, as the same column would in numbers.
    n_marked = beyond_limits[1][:, LIMITS[1].index(0.0)]
    for block in layout.two_level_blocks:
        if n_marked[block].min() < rounds.level.fewest_rows:
            fences.low[block] = fences.high[block] = np.arange(2) == n_marked[block].argmax()
    return fences, search.value_limits(beyond_limits)


async def _exact_limits(rounds: Rounds, layout: Layout) -> Interval:
    below, above = (np.tile(side, (len(layout.keys), 1)) for side in LIMITS)
    n_below, n_above = await rounds.agreed(TailCounts.of(layout.names, below, above, rounds.party.n_sites))
    low, high = np.where(n_below == 0, below, np.nan), np.where(n_above == 0, above, np.nan)
    return Interval(np.fmax.reduce(low, axis=1, initial=-np.inf), np.fmin.reduce(high, axis=1, initial=np.inf))


def warn_of_changed_values(rounds: Rounds, names: Collection[str]) -> None:
    """For this site's steward alone."""
    rows, layout = rounds.rows, rounds.rows.layout
    for name, n_fenced in zip(layout.names, rows.moments.n_fenced, strict=True):
        if n_fenced and name in names:
            rounds.host.warn(
                f"'{name}': {n_fenced:,} value(s) lie far beyond nearly all of the pooled rows, and counted as the "
                "column's fence so that the totals do not show them (fence_extremes = false turns this off)"
            )
    for column, block in zip(layout.inputs, layout.blocks, strict=True):
        if rows.hidden[block[0]] and rows.unfenced.counts[block[0]] and column.name in names:
            rounds.host.warn(f"'{column.name}' has too few values here to hide them, and counted as missing")

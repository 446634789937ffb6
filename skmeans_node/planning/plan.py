"""From the agreed columns to the feature plan, in rounds that every site works out for itself.

First the sites count which columns enough of them fill. Under noise they then place the fences. Last come the
moments, and with them which columns hold just two values; those give the scales.
A job that needs quantiles first measures the columns as the table holds them. Every transform rises, so it
carries the quantiles along.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import EXTREME_RANK, Partition
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import forward
from skmeans_node.features.plan import Interval
from skmeans_node.planning.quantiles import PublicRanges, pooled_quantiles
from skmeans_node.planning.two_valued import declared_pairs, with_counted_pairs
from skmeans_node.planning.units import check_units
from skmeans_node.privacy.fences import LIMITS, FenceSearch
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.fields import Fill
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.transform import Transform
from skmeans_node.stats.counts import TailCounts
from skmeans_node.stats.moments import PooledMoments, ProfileMoments, RoughMoments
from skmeans_node.stats.votes import FilledColumns, FilterVotes
from skmeans_node.tables.names import column_key

EMPTY_EVERYWHERE = "it is empty, or nearly so, at every site"

_SPARE_EXTREMES = 7  # beyond the smallest publishable tail, so that one site's tail alone stands clear of the noise
_NORMAL_RANGE = 1.3489795003921634  # between a normal distribution's quartiles, in standard deviations
_FAINTEST = 1e-12  # of the variance; a range below this is rounding
_DOUBT_ROWS = 4.0  # that noise may seem to move, in a collection's flag


@dataclass(frozen=True)
class OtherRows:
    """Rows that no site holds, and that have been measured already."""

    filled: Collection[str]
    are_all: bool  # of the job's rows
    bounds: Mapping[str, Sequence[float]]  # by the key of each numeric column
    joined: Callable[[Layout, Fill, PooledScale | None], PooledScale]  # with the sites' frame


async def usable_columns(
    rounds: Rounds, layout: Layout, open_rows: Callable[[Layout], Partition], others: OtherRows | None = None
) -> tuple[Layout, OwnRows]:
    """Those that enough sites fill, and this site's rows in them, with no transforms yet."""
    rows = await open_own_rows(rounds, layout.plain, open_rows)
    offered, layout = layout, await _filled_columns(rounds, rows, layout, others.filled if others else ())
    if rounds.party.spec.where is not None:
        layout = await _beyond_the_filter(rounds, rows, layout)
    if layout.inputs != offered.inputs:
        rows = await open_own_rows(rounds, layout.plain, open_rows)
    return layout, rows


async def plan_features(
    rounds: Rounds,
    layout: Layout,
    rows: OwnRows,
    open_rows: Callable[[Layout], Partition],
    others: OtherRows | None = None,
) -> PooledScale:
    """From the usable columns. It settles `rounds` on the rows and their scale."""
    host, spec = rounds.host, rounds.party.spec
    robust = np.full(len(layout.keys), np.nan)
    if others is not None:
        frame = others.joined(layout, spec.fill, None if others.are_all else await measure_columns(rounds, rows))
    elif spec.scale == "robust" or _has_clips(layout) or not layout.has_transforms:
        frame = await measure_columns(rounds, rows)
        layout = await _with_limits(rounds, rows, frame, layout)
        if spec.scale == "robust":
            robust = await _robust_variances(rounds, rows, frame, layout)
    if layout.has_transforms:
        plain, rows = rows, await open_own_rows(rounds, layout, open_rows)
        rows.share_versions(plain)
        plain.partition.close()
        frame = await measure_columns(rounds, rows)
    if others is None:
        frame = await with_counted_pairs(rounds, rows, frame)
    else:
        frame = frame.with_pairs(_pairs_of(frame, others))
    robust[frame.plan.is_two_valued] = np.nan  # they keep their variance, as two levels do
    frame = frame.rescaled(layout, spec.scale, _or_else(robust, frame.variance))
    warn_of_changed_values(host, rows, {*layout.names, *(column.name for column in layout.inputs)})
    await check_units(rounds, rows, frame, layout.inputs)
    await rounds.settle(rows, frame)
    return frame


async def open_own_rows(
    rounds: Rounds, layout: Layout, open_rows: Callable[[Layout], Partition], kind: type[OwnRows] = OwnRows
) -> OwnRows:
    host, level = rounds.host, rounds.level
    n_extremes = max(EXTREME_RANK, math.ceil(level.fewest_rows) + _SPARE_EXTREMES)
    return await host.compute(lambda: kind(layout, rounds.columns, open_rows(layout), level.fewest_values, n_extremes))


async def measure_columns(
    rounds: Rounds,
    rows: OwnRows,
    kind: type[PooledMoments | ProfileMoments] = PooledMoments,
    *,
    needs_limits: bool = False,
    is_brief: bool = False,
) -> PooledScale:
    """The fences and the moments, with no scaling yet. Under noise, the columns' limits come with the fences.

    In brief, the fences take one round unless a column is sparse, and then lie at most 64 standard deviations out.
    """
    host, layout = rounds.host, rows.layout
    fences = value_limits = Interval.unbounded(len(layout.keys))
    if not rounds.level.is_exact:  # exact totals show every row anyway
        fences, value_limits = await _find_fences(rounds, rows, is_brief)
        if host.policy.fence_extremes:
            await host.compute(lambda: rows.fence(fences))
    elif needs_limits:
        value_limits = await _exact_limits(rounds, rows)
    limits = packed(np.stack([value_limits.low, value_limits.high]))
    query = kind(inputs=layout.inputs, fill=rounds.party.spec.fill, value_limits=limits)
    return query.frame(await rounds.agreed(query, rows), "none", fences)


async def _filled_columns(rounds: Rounds, rows: OwnRows, layout: Layout, filled_by_others: Collection[str]) -> Layout:
    """A column's totals would be those of the few sites that fill it, so none of them is opened."""
    names, spec = [column.name for column in layout.inputs], rounds.party.spec
    n_sites = await rounds.agreed(FilledColumns(inputs=names, text_elsewhere=layout.text_elsewhere), rows)
    # Those rows' moments are known, so beside them a lone site is as exposed as one of two.
    n_sites |= {name: max(2, n_sites[name] or layout.min_sites) for name in filled_by_others}
    if mixed := [name for name in layout.text_elsewhere if n_sites[name]]:
        for column in rounds.host.columns:
            if column.is_text and column.problem is not None and column_key(column.name) in map(column_key, mixed):
                raise column.problem
    kept = layout.without([name for name in names if not n_sites[name]], EMPTY_EVERYWHERE)
    kept = kept.without(
        [name for name in names if 0 < n_sites[name] < layout.min_sites],
        f"fewer than {layout.min_sites} sites have values in it, so its totals would show theirs (rule: min_sites)",
    )
    hint = "; --where may leave too few rows" if spec.where is not None else ""
    return _unless_needed(kept, layout, spec, hint)


async def _beyond_the_filter(rounds: Rounds, rows: OwnRows, layout: Layout) -> Layout:
    """The rows that the filter leaves out are held to `min_sites` too, as a job with no filter gives their totals."""
    host, names = rounds.host, [column.name for column in layout.summarised.inputs]
    rows.filtered_out = {column_key(each.name): at in host.filtered_out for at, each in enumerate(host.columns)}
    sides = await rounds.agreed(FilterVotes(inputs=names), rows)
    exposed = [name for name in names if 0 < sides.n_leaving[name] < layout.min_sites]
    if exposed and max(sides.n_leaving.values()) < layout.min_sites:
        raise JobError(
            f"--where leaves out rows at fewer than {layout.min_sites} sites, so this job and one with no filter would "
            "together show those sites' totals; use a filter that leaves out rows at more sites, or a cohort without "
            "those that it singles out",
            rule="min_sites",
            option="where",
        )
    reason = (
        f"--where leaves out its values at fewer than {layout.min_sites} sites, so a job with no filter would show "
        "their totals (rule: min_sites)"
    )
    if beside := [column.name for column in layout.beside if column.name in exposed]:
        raise JobError(f"the column '{beside[0]}' cannot be used: {reason}", option="where")
    kept = replace(layout.without(exposed, reason), n_sites_with_rows=sides.n_keeping)
    return _unless_needed(kept, layout, rounds.party.spec)


def _unless_needed(kept: Layout, layout: Layout, spec: JobSpec, hint: str = "") -> Layout:
    """A job goes on without a column only if it did not name it, and has others. A model still labels by it."""
    is_named = (spec.columns or spec.init) and not spec.model_texts
    if kept.inputs != layout.inputs and (is_named or not kept.inputs):
        name = next(column.name for column in layout.inputs if column.name in kept.left_out)
        raise JobError(f"the column '{name}' cannot be used: {kept.left_out[name]}{hint}", option="columns")
    return kept


def _pairs_of(frame: PooledScale, others: OtherRows) -> Floats:
    bounds = np.array([others.bounds.get(key, (-np.inf, np.inf)) for key in frame.layout.keys]).T
    return declared_pairs(frame.layout, Interval(*bounds), frame.grid.mean, frame.variance, _DOUBT_ROWS / frame.counts)


async def _find_fences(rounds: Rounds, rows: OwnRows, is_brief: bool) -> tuple[Interval, Interval]:
    """The fences, and the limits within which the columns' values lie."""
    layout = rows.layout
    _, center, variance = (await rounds.agreed(RoughMoments(inputs=layout.inputs), rows))[1:].reshape(3, -1)
    search = FenceSearch(center, variance, layout.is_one_hot, rounds.level.fewest_rows)

    async def step(*also: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        below, above = (
            np.column_stack([thresholds, np.tile(more, (len(center), 1))])
            for thresholds, more in zip(search.thresholds, also, strict=True)
        )
        below, above = await rounds.agreed(TailCounts.of(layout.names, below, above, rounds.party.n_sites), rows)
        search.absorb(np.stack([below[:, 0], above[:, 0]]))
        return below[:, 1:], above[:, 1:]

    beyond_limits = await step(*LIMITS)
    while (search.asked & (variance == 0) if is_brief else search.asked).any():
        await step((), ())
    fences = search.fences()
    # Two levels of which one is too rare to publish count as constant, as the same column would in numbers.
    n_marked = beyond_limits[1][:, LIMITS[1].index(0.0)]
    for block in layout.two_level_blocks:
        if n_marked[block].min() < rounds.level.fewest_rows:
            fences.low[block] = fences.high[block] = np.arange(2) == n_marked[block].argmax()
    return fences, search.value_limits(beyond_limits)


async def _exact_limits(rounds: Rounds, rows: OwnRows) -> Interval:
    layout = rows.layout
    below, above = (np.tile(side, (len(layout.keys), 1)) for side in LIMITS)
    n_below, n_above = await rounds.agreed(TailCounts.of(layout.names, below, above, rounds.party.n_sites), rows)
    low, high = np.where(n_below == 0, below, np.nan), np.where(n_above == 0, above, np.nan)
    return Interval(np.fmax.reduce(low, axis=1, initial=-np.inf), np.fmin.reduce(high, axis=1, initial=np.inf))


def warn_of_changed_values(host: Host, rows: OwnRows, names: Collection[str]) -> None:
    """For this site's steward alone."""
    layout = rows.layout
    for name, n_fenced in zip(layout.names, rows.moments.n_fenced, strict=True):
        if n_fenced and name in names:
            host.warn(
                f"'{name}': {n_fenced:,} value(s) lie far beyond nearly all of the pooled rows, and counted as the "
                "column's fence so that the totals do not show them (fence_extremes = false turns this off)"
            )
    for column, block in zip(layout.inputs, layout.blocks, strict=True):
        if rows.hidden[block[0]] and rows.unfenced.counts[block[0]] and column.name in names:
            host.warn(f"'{column.name}' has too few values here to hide them, and counted as missing")


def _has_clips(layout: Layout) -> bool:
    return any(column.transform and column.transform.percentiles for column in layout.inputs)


async def _with_limits(rounds: Rounds, rows: OwnRows, plain: PooledScale, layout: Layout) -> Layout:
    """The percentiles 0 and 100 set no limit, since no minimum or maximum is opened."""
    inputs, asked = list(layout.inputs), defaultdict(list)
    for at, column in enumerate(inputs):
        if column.transform and column.transform.percentiles:
            asked[tuple(column.transform.percentiles)].append((at, column.transform))
    for percentiles, clips in asked.items():
        shares = {end: each / 100 for end, each in zip(("low", "high"), percentiles, strict=True) if 0 < each < 100}
        if not shares:
            continue
        found = await _quantiles(rounds, rows, plain, [at for at, _ in clips], list(shares.values()))
        for (at, transform), limits in zip(clips, found, strict=True):
            if np.isnan(limits).any():
                raise JobError(
                    f"'{inputs[at].name}' has too few values to find its percentiles; do not clip it",
                    option="transform",
                )
            limited = transform.model_copy(update=dict(zip(shares, limits.tolist(), strict=True)))
            inputs[at] = inputs[at].model_copy(update={"transform": limited})
    return replace(layout, inputs=inputs)


async def _robust_variances(rounds: Rounds, rows: OwnRows, plain: PooledScale, layout: Layout) -> Floats:
    """(d,): the variance of a normal distribution with each feature's quartiles. NaN where it has none."""
    variances = np.full(len(layout.keys), np.nan)
    if numeric := [at for at, column in enumerate(layout.inputs) if not (column.levels or column.period)]:
        for at, quartiles in zip(numeric, await _quantiles(rounds, rows, plain, numeric, [0.25, 0.75]), strict=True):
            low, high = forward(layout.inputs[at].transform or Transform(), quartiles)
            variances[layout.blocks[at]] = np.square((high - low) / _NORMAL_RANGE)
    return variances


def _or_else(robust: Floats, variance: Floats) -> Floats:
    """A flag, or a column that is mostly zeros, has no range between its quartiles. It keeps its variance."""
    return np.where(robust > _FAINTEST * variance, robust, variance) * (variance > 0)


async def _quantiles(
    rounds: Rounds, rows: OwnRows, plain: PooledScale, inputs: list[int], shares: list[float]
) -> Floats:
    features = [plain.layout.blocks[at][0] for at in inputs]
    return np.asarray((await pooled_quantiles(rounds, rows, PublicRanges.of(plain), features, shares)).values[-1])

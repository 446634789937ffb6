"""Kaplan-Meier curves from counts in intervals, so that no event's own time is opened.

An interval takes the events up to and at its end, and the rows censored before its end. A last one has no end.
The first ends at 0, so that rows which are censored then are at risk for the events of that moment.
Shapes: k clusters, j intervals.
"""

import math

import numpy as np

from skmeans_node.analyses.outcomes.cases import Cases
from skmeans_node.analyses.outcomes.design import Design
from skmeans_node.analyses.outcomes.result import Curve
from skmeans_node.arrays import Floats, ordered_sum, round_numbers, rounded
from skmeans_node.privacy.shared import FINE_NOISE
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.terms import Draw
from skmeans_node.stats.row_sets import by_cluster
from skmeans_node.stats.wilson import wilson_interval

# Times the mean time. A coarse histogram at these tells how far follow-up reaches.
LADDER = np.array([*(2.0**power for power in range(-8, 0)), 0.7, 1, 1.2, 1.4, 1.7, 2, 2.4, 2.8, 3.4, 4, 5.6, 8, 12, 20])

_EXACT_INTERVALS = 300  # at most; round steps can make them fewer
_NOISED_INTERVALS = 16, 60
_EVENTS_PER_INTERVAL = 12
_FEWEST_AT_RISK, _FEWEST_NOISED_AT_RISK = 10, 20
_COARSEST = 0.003  # the error that comes of not knowing the order within the intervals; a curve ends there
_DIGITS = 5

# The noise is on the running counts, so that it adds up little along a curve. One part wanders, and so hides a step
# that many intervals would show together. The other is new at each time.
WANDERING, AT_EACH_TIME = 0.45, 0.85


def interval_ends(rungs: Floats, histogram: Floats, n_events: float, has_noise: bool) -> Floats:
    """Round times in even steps, with shorter ones first where many rows leave early."""
    beyond = np.cumsum(histogram[::-1])[::-1][1:]  # the rows at risk at each rung
    fewest = _FEWEST_NOISED_AT_RISK if has_noise else _FEWEST_AT_RISK
    reach = rungs[np.argmax(np.append(beyond[:-1] < fewest, True))]
    count = int(np.clip(n_events / _EVENTS_PER_INTERVAL, *_NOISED_INTERVALS)) if has_noise else _EXACT_INTERVALS
    even = round_numbers(np.array(0.0), np.array(reach), count, np.arange(1, count + 1))
    even = even[: np.searchsorted(even, reach) + 1]
    crowded = rungs[np.argmax(np.cumsum(histogram)[:-1] > 2 * ordered_sum(histogram) / len(even))]
    shorter = rounded(rungs, rungs * 1.2)
    return np.unique(np.concatenate([[0.0], shorter[(rungs >= crowded / 2) & (rungs < even[0])], even]))


def interval_counts(cases: Cases, ends: Floats) -> Floats:
    """(2, k, j): the events, and the censored rows."""
    k, j, is_event = cases.design.k, len(ends) + 1, cases.outcomes == 1
    intervals = np.where(is_event, ends.searchsorted(cases.times), ends.searchsorted(cases.times, side="right"))
    places = (~is_event * k + cases.terms.values[0]) * j + intervals
    return np.bincount(places, minlength=2 * k * j).reshape(2, k, j).astype(np.float64)


def interval_noise(design: Design, ends: Floats, draw: Draw) -> Floats:
    """(2, k, j). Over the intervals, it adds up to the noise that a cluster's counts have already."""
    assert design.time
    k, j = design.k, len(ends) + 1
    draws = by_cluster(design.rows.series(draw, 4 * j, "curves", design.time.label, design.outcome.label, packed(ends)))
    wandering, at_each_time = draws.reshape(k, 2, 2, j).transpose(1, 2, 0, 3)
    at_each_time[..., -1] = 0
    noise = WANDERING * wandering + AT_EACH_TIME * np.diff(at_each_time, prepend=0)
    rows, flips = design.row_noise(draw)[:k], design.outcome_noise(draw)[:k]
    totals = np.stack([rows / 2 + flips, rows / 2 - flips])
    return np.asarray(noise + ((totals - ordered_sum(noise, axis=2)) / j)[..., None])


def kaplan_meier(counts: Floats, n_rows: int, has_noise: bool) -> Curve:
    """From counts (2, j). A censored row is at risk for half of its interval, and the band is Wilson's.

    The curve starts at 1, so events at time 0 show at its second time.
    """
    if n_rows < (fewest := _FEWEST_NOISED_AT_RISK if has_noise else _FEWEST_AT_RISK):
        return Curve(at_risk=[], survival=[], low=[], high=[], is_mostly_noise=[])
    events, censored = (np.diff(_rising(np.cumsum(each)), prepend=0.0)[:-1] for each in counts)
    at_risk = n_rows - np.cumsum(np.append(0.0, events + censored))
    length = int(np.count_nonzero(at_risk[1:] >= fewest))
    events, censored, at_risk = events[:length], censored[:length], at_risk[: length + 1]
    exposed = at_risk[:-1] - censored / 2
    survival = np.cumprod(1 - events / exposed)
    sampling = survival**2 * np.cumsum(events / (exposed * (exposed - events)))  # Greenwood's
    noise = np.zeros(length)
    if has_noise:
        of_totals = np.arange(1, length + 1) / counts.shape[1]
        per_row = np.square(FINE_NOISE / (exposed - events))
        noise = survival**2 * (WANDERING**2 * np.cumsum(per_row) + (AT_EACH_TIME**2 + of_totals**2) * per_row)
    else:
        # An event and a censored row in one interval may have come in either order.
        doubts = events * censored * (events + censored + 1) / 12 / np.square(np.square(exposed))
        length = int(np.argmax(np.append(survival * np.sqrt(np.cumsum(doubts)) > _COARSEST, True)))

    # So many rows, with none censored, would give the same sampling error.
    n_worth = np.where(sampling > 0, survival * (1 - survival) / np.maximum(sampling, math.ulp(0)), exposed)
    band = wilson_interval(survival, n_worth, noise)

    def listed(values: Floats) -> list[float]:
        return [1.0, *(round(value, _DIGITS) for value in np.clip(values[1:length], 0, 1).tolist())]

    return Curve(
        at_risk=[n_rows, *np.rint(at_risk[2 : length + 1]).astype(int).tolist()],
        survival=listed(survival),
        low=listed(band.low),
        high=listed(band.high),
        is_mostly_noise=[False, *band.is_mostly_noise[1:length].tolist()],
    )


def _rising(running: Floats) -> Floats:
    """Noise can make a running count fall. This mends it with no drift up or down."""
    mended = (np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]) / 2
    return np.asarray(np.clip(mended, 0, max(0.0, running[-1])))

"""Whether the clusters will stand out from the noise, judged from the noised row count and spreads alone."""

import math

from skmeans_node.arrays import Bools
from skmeans_node.methods.dp.readings import PARTS
from skmeans_node.methods.dp.rounds import PrivateRounds
from skmeans_node.methods.dp.scaling import Scaling
from skmeans_node.spec.errors import JobError

# The noise in an average cluster's centre, as a share of its radius, if one round had the whole budget.
_SWAMPS = 0.25
_SHOWS = 0.06
_MOSTLY_LOST = 0.95
_FEWEST_ROWS = 40  # times the noise; with fewer, not even the row count can be trusted


def blur_of_centers(rounds: PrivateRounds, n_rows: float, k: int) -> float:
    return rounds.whole_noise * math.sqrt(len(rounds.features) * rounds.party.spec.n_starts) * k / n_rows


def require_signal(rounds: PrivateRounds, scaling: Scaling) -> None:
    """End the job while most of its budget is unspent."""
    spec, n_rows = rounds.party.spec, scaling.n_rows
    stopped = f"The job stopped after {1 - rounds.parts_left / PARTS:.0%} of its budget, and the rest is not charged"
    blur, scarcity = blur_of_centers(rounds, n_rows, spec.k_max), _FEWEST_ROWS * rounds.whole_noise / n_rows
    if (excess := max(blur / _SWAMPS, scarcity)) > 1:
        fitting_k = int(spec.k_max * _SWAMPS / blur)
        if n_rows < 3 * scaling.n_rows_noise:
            rows, advice = "too few rows to count through the noise", "It takes a much larger --epsilon, or more rows"
        else:
            rows = f"about {n_rows:,.0f} rows at {rounds.party.n_sites} sites"
            advice = f"Try --epsilon {1.3 * excess * (spec.epsilon or 0):.2g} or more"
            advice += f", k of at most {fitting_k}, or fewer columns" if fitting_k > 1 and scarcity <= 1 else ""
        raise JobError(
            f"the noise of epsilon {spec.epsilon:g} would swamp {spec.k_max} clusters: there are {rows}. "
            f"{stopped}. {advice}"
        )
    if scaling.is_done and _lost_share(scaling) > _MOSTLY_LOST:
        raise JobError(
            f"the noise of epsilon {spec.epsilon:g} would swamp the clusters: within the declared bounds, "
            f"no spread shows in {_named(rounds, scaling.lost)}. {stopped}. Check the bounds, or raise --epsilon"
        )


def cautions(rounds: PrivateRounds, scaling: Scaling, k: int) -> list[str]:
    found = []
    if blur_of_centers(rounds, scaling.n_rows, k) > _SHOWS:
        found.append("the noise is large beside clusters of this size, so take the centres as rough")
    if listed := _named(rounds, scaling.lost):
        found.append(f"the spread of {listed} is lost in the noise; narrower bounds would help, unless it is constant")
    if rounds.party.spec.scale == "standard" and (listed := _named(rounds, scaling.rough)):
        found.append(f"the spread of {listed} is known only roughly, so it may count for too much or too little")
    return found


def _lost_share(scaling: Scaling) -> float:
    """Of the variance that the clustering would work on."""
    frame = scaling.frame()
    variances = frame.variance / frame.grid.scale**2
    return math.fsum(variances[scaling.lost]) / math.fsum(variances)


def _named(rounds: PrivateRounds, features: Bools) -> str:
    names = [name for name, is_among in zip(rounds.domain.layout.names, features, strict=True) if is_among]
    return ", ".join(f"'{name}'" for name in names[:10]) + ", ..." * (len(names) > 10)

"""A model in the words and numbers that the terminal and the report share."""

import math
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.spec.model import Guarantee, Model, Sealing

# The same for every blurred job: whether a site had such a value is private.
LONE_EXTREMES = (
    "Unless a site turns this off, its lone extreme values count as ordinary ones, so a far group with under 10 rows "
    "at each site may not show as a cluster."
)


@dataclass(frozen=True)
class Trait:
    """One feature across the clusters."""

    name: str
    overall: str
    values: list[str]
    deviations: list[float]  # from the pooled mean, in standard deviations
    weight: float  # how far it sets the clusters apart


def traits(model: Model) -> list[Trait]:
    labels = [
        (f"{column.name}: {level}" if level else column.name, bool(level))
        for column in model.inputs
        for level in column.levels or [""]
    ]
    points, found = _with_whole_shares(model, np.array([_overall(model), *model.centers])), []
    for at, (name, is_share) in enumerate(labels):
        std = model.std[at]
        deviations = (points[1:, at] - points[0, at]) / (std or 1.0)
        overall, *values = (f"{x:.0%}" if is_share else figure(x, std) for x in points[:, at])
        weight = float(np.average(deviations**2, weights=np.maximum(model.sizes or [1] * len(deviations), 1)))
        found.append(Trait(name, overall, values, deviations.tolist(), weight))
    return found


def _overall(model: Model) -> Floats:
    """Under dp the mean got far less of the budget than the centres, and can even lie outside them all."""
    if model.guarantee is None or model.sizes is None:
        return np.array(model.mean)
    return np.asarray(np.average(model.centers, axis=0, weights=np.maximum(model.sizes, 1)))


def _with_whole_shares(model: Model, points: Floats) -> Floats:
    """Noise can push a share below zero, and a column's shares off 100%."""
    first = 0
    for column in model.inputs:
        if column.levels:
            shares = np.maximum(points[:, first : first + len(column.levels)], 0.0)
            points[:, first : first + len(column.levels)] = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
        first += len(column.feature_names)
    return points


def most_telling(all_traits: list[Trait], count: int) -> list[Trait]:
    """In their own order."""
    ranked = sorted(range(len(all_traits)), key=lambda at: -all_traits[at].weight)
    return [all_traits[at] for at in sorted(ranked[:count])]


def figure(value: float, spread: float) -> str:
    """With digits down to about a hundredth of the spread."""
    if spread == 0:
        return f"{value:,.10g}"
    decimals = max(0, 1 - math.floor(math.log10(spread)))
    if decimals > 6 or abs(value) >= 1e15:
        return f"{value:.{min(15, max(2, math.ceil(math.log10(abs(value) / spread + 1)) + 2))}e}"
    return f"{value:z,.{decimals}f}"


def score(value: float | None, decimals: int) -> str:
    return "–" if value is None else f"{value:,.{decimals}f}"


def about(model: Model) -> str:
    """What goes before a count."""
    return "" if model.privacy == "exact" else "about "


def promise(guarantee: Guarantee) -> str:
    return f"Differential privacy for every row, with epsilon {guarantee.epsilon:g} and delta {guarantee.delta:g}."


def noise_levels(guarantee: Guarantee) -> str:
    return (
        f"The noise is about ±{guarantee.size_noise:,.0f} rows in each size, so they need not add up to the total, "
        f"and ±{guarantee.inertia_noise:,.3g} in the inertia, which counts far rows as nearer than they are."
    )


def headline(model: Model) -> str:
    n_clusters = len(model.centers)
    clusters = f"{n_clusters} cluster{'s' * (n_clusters != 1)}"
    roughly = "" if model.sealed else about(model)
    return f"{clusters} of {roughly}{model.n_rows:,} rows at {len(model.data_sites)} sites"


def roles(sealed: Sealing) -> str:
    no_data = "" if sealed.dealer in sealed.data_sites else ", which has no data,"
    return f"Split by {sealed.split}. {' and '.join(sealed.holders)} held the shares; {sealed.dealer}{no_data} dealt."


def site_names(model: Model) -> str:
    return ", ".join(model.sites[:12]) + (", ..." if model.sites[12:] else "")


def imputed_shares(model: Model) -> dict[str, str]:
    """For each column that had gaps, how much of it took the pooled mean."""
    return {
        column.name: f"{n_cells / model.n_rows:.1%}" if n_cells >= model.n_rows / 1000 else "under 0.1%"
        for column, n_cells in zip(model.inputs, model.imputed, strict=True)
        if n_cells
    }


def no_gaps(model: Model) -> str:
    return "none that show through the noise" if model.guarantee else "none"

"""A model in the words and numbers that the terminal and the report share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.columns import Layout
from skmeans_node.methods.account import Account
from skmeans_node.report.figures import counted, figure
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Figures

UNKNOWN = "unknown"
WITHHELD = "–"


@dataclass(frozen=True)
class Trait:
    """One feature across the clusters."""

    column: str
    level: str
    mean: float  # over the rows of the shown clusters; NaN where unknown or withheld
    overall: str
    values: list[str]
    centers: Floats  # NaN where unknown or withheld
    deviations: Floats  # from the overall mean, in standard deviations; 0 where that is not to be told
    weight: float  # how far it sets the clusters apart
    spread: float  # in the data's units; it sets the digits that are shown
    is_direction: bool = False  # it has no high or low, and its deviations are distances

    @property
    def name(self) -> str:
        return f"{self.column}: {self.level}" if self.level else self.column


@dataclass(frozen=True)
class Profile:
    """With its defaults it shows the whole model, as befits the site's own people."""

    model: Model
    account: Account
    blank: frozenset[int] = frozenset()  # clusters of which nothing is shown
    is_partial: bool = False  # overall figures cover the shown clusters only
    shows_spread: bool = True  # and the inertia, and all else that every row has a part in
    shows_deviations: bool = True
    veiled: Mapping[int, Figures] = field(default_factory=dict)  # the features of columns that have a withheld figure

    @cached_property
    def tells_spread(self) -> Bools:
        """For each feature. Without noise, one with a withheld figure would give it back."""
        is_veiled = np.isin(np.arange(len(self.model.columns)), list(self.veiled)) & (not self.account.has_noise)
        return ~is_veiled & self.shows_deviations

    @cached_property
    def sizes(self) -> list[int] | None:
        """0 for a blank cluster."""
        sizes = self.model.sizes
        return None if sizes is None else [0 if at in self.blank else size for at, size in enumerate(sizes)]

    @property
    def n_rows(self) -> int:
        return sum(self.sizes) if self.is_partial and self.sizes is not None else self.model.n_rows

    @cached_property
    def centers(self) -> Floats:
        """NaN where unknown or withheld. An unknown coordinate holds the pooled mean, which is not the cluster's."""
        return self._shown(self.model.centers)

    @cached_property
    def features(self) -> Floats:
        """As `centers`, after the model's transforms."""
        return self._shown(self.model.fitted_centers)

    def _shown(self, of_model: list[list[float]]) -> Floats:
        centers = np.array(of_model)
        for center, unknown in zip(centers, self.model.unknown or (), strict=False):
            center[unknown] = np.nan
        centers[sorted(self.blank)] = np.nan
        centers = self._with_whole_shares(centers)
        for at, figures in self.veiled.items():
            if figures.level is None:
                centers[figures.withheld[:-1], at] = np.nan
            if figures.is_share and not self._is_transformed[at]:
                centers[:, at] = np.array(figures.mean[:-1], np.float64)
        return centers

    @cached_property
    def _is_transformed(self) -> list[bool]:
        return [column.transform is not None for column in self.model.inputs for _ in column.feature_names]

    @cached_property
    def variance_between(self) -> Floats:
        """Of each feature's centres, weighted by the sizes if those are known."""
        return np.nan_to_num(self._average(np.square(self.features - self._average(self.features))))

    @cached_property
    def traits(self) -> list[Trait]:
        model, centers = self.model, self.features
        from_centers = self.is_partial or (self.account.has_rough_means and self.sizes is not None)
        overall = self._average(centers) if from_centers else self._with_whole_shares(np.array([model.fitted_mean]))[0]
        overall[list(self.veiled)] = self._average(centers)[list(self.veiled)]
        # Even the number of digits would tell the size of a withheld value.
        harmless = np.maximum(np.sqrt(self.variance_between), 1e-3 * np.abs(np.nan_to_num(overall)))
        spreads, is_told = np.where(self.tells_spread, model.std, harmless), self.tells_spread.copy()
        for at, figures in self.veiled.items():
            if self.shows_deviations and not (is_told[at] or self._is_transformed[at]):
                spreads[at], is_told[at] = _published_spread(figures, overall[at]), True
        deviations = np.nan_to_num((centers - overall) / np.where(spreads > 0, spreads, 1.0)) * is_told
        centers, directions = self.centers, self._directions(deviations)
        weights = np.nan_to_num(self._average(deviations**2))
        overall, spreads = self._in_data_units(overall, spreads)
        labels = [
            (column.name, level) if level else (name, "")
            for column in model.inputs
            for name, level in zip_longest(column.feature_names, column.levels)
        ]
        traits = []
        for at, (name, level) in enumerate(labels):
            published = self.veiled.get(at)
            if published and published.is_share and not self._is_transformed[at]:
                overall[at] = np.nan if published.mean[-1] is None else published.mean[-1]
            whole, *parts = (
                UNKNOWN if np.isnan(x) else f"{x:.0%}" if level else figure(x, spreads[at])
                for x in (overall[at], *centers[:, at])
            )
            values = [WITHHELD if cluster in self.blank else text for cluster, text in enumerate(parts)]
            if published:
                lines = zip((*values, whole), published.withheld, published.n, strict=True)
                *values, whole = (WITHHELD if is_withheld and n else text for text, is_withheld, n in lines)
            numbers = centers[:, at], deviations[:, at], weights[at], spreads[at]
            traits.append(Trait(name, level, overall[at], whole, values, *numbers, is_direction=at in directions))
        return traits

    def _in_data_units(self, overall: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        layout = Layout(self.model.inputs)
        points = layout.shown(layout.in_data_units(layout.computed(np.stack([overall, overall + spreads]))))
        spreads, at = spreads.copy(), 0
        for column in self.model.inputs:
            if column.period:
                spreads[at : at + 2] = column.period / 10, 0.5
            elif column.transform:
                spreads[at] = np.nan_to_num(min(points[1, at] - points[0, at], 10 * abs(points[0, at]) or np.inf))
            at += len(column.feature_names)
        return points[0], spreads

    def _directions(self, deviations: Floats) -> list[int]:
        """The places of the cycles. Each gets the deviation of its two features together, in place."""
        places = [self.model.columns.index(column.name) for column in self.model.inputs if column.period]
        for at in places:
            deviations[:, at], deviations[:, at + 1] = np.sqrt(np.square(deviations[:, at : at + 2]).mean(axis=1)), 0
        return places

    def most_telling(self, count: int) -> list[Trait]:
        """In their own order."""
        ranked = sorted(range(len(self.traits)), key=lambda at: -self.traits[at].weight)
        return [self.traits[at] for at in sorted(ranked[:count])]

    def _average(self, values: Floats) -> Floats:
        """Over the clusters (k, d) whose value is shown; NaN where there is none."""
        weights = np.maximum(self.sizes or [1] * len(values), 1)[:, None] * ~np.isnan(self.centers)
        with np.errstate(invalid="ignore"):
            return np.asarray((np.nan_to_num(values) * weights).sum(axis=0) / weights.sum(axis=0))

    def _with_whole_shares(self, points: Floats) -> Floats:
        """Noise can push a share below zero, and a column's shares off 100%."""
        first = 0
        for column in self.model.inputs:
            if column.levels:
                block = slice(first, first + len(column.levels))
                shares = np.maximum(points[:, block], 0.0)
                points[:, block] = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
            first += len(column.feature_names)
        return points


def _published_spread(figures: Figures, mean: float) -> float:
    if figures.is_share:
        return float(np.nan_to_num(np.sqrt(mean * (1 - mean))))
    return (figures.sd[-1] if figures.sd else None) or 0.0


def whence(profile: Profile) -> str:
    n_sites, n_contributors = len(profile.model.data_sites), profile.account.n_contributors
    if not n_contributors:
        return f"at {n_sites} sites"
    return f"from {counted(n_contributors, 'contributor')}" + f" and {counted(n_sites, 'site')}" * bool(n_sites)


def headline(profile: Profile) -> str:
    n_clusters = len(profile.model.centers) - len(profile.blank)
    about = "" if profile.account.counts_rows_exactly else "About "
    return f"{about}{counted(profile.n_rows, 'row')} {whence(profile)}, in {counted(n_clusters, 'cluster')}"


def gaps(profile: Profile) -> str:
    """The columns that have missing cells, with how many if that may be told. Empty if there is none."""
    model = profile.model

    def share(n_cells: int) -> str:
        return f" {n_cells / model.n_rows:.1%}" if n_cells >= model.n_rows / 1000 else " under 0.1%"

    pairs = zip(model.inputs, model.imputed, strict=True)
    return ", ".join(column.name + share(n_cells) * profile.shows_spread for column, n_cells in pairs if n_cells)


def gap_treatment(model: Model) -> str:
    return "filled with the pooled mean" if model.fill == "mean" else "left out of distances and averages"

"""A model in the words and numbers that the terminal and the report share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.columns import Layout
from skmeans_node.methods.disclosure import Disclosure
from skmeans_node.report.figures import counted, figure
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Figures

UNKNOWN = "unknown"
WITHHELD = "–"
NOISE_LEGEND = "A ± gives one standard deviation of the noise in a centre, where that is large."


_LOUD = 0.1  # of a column's standard deviation: so much noise is shown beside a centre ...
_LOUD_IN_A_SMALL_VALUE = 0.02, 0.2  # ... and so is this much, if it is also this share of the value


@dataclass(frozen=True)
class Trait:
    """One feature across the clusters. A two-valued column is the share of its higher value, like a level."""

    column: str
    level: str
    overall: str
    values: list[str]
    centers: Floats  # NaN where unknown or withheld
    deviations: Floats  # from the overall mean, in standard deviations; 0 where that is not to be told
    noise: Floats  # in those
    weight: float  # how far it sets the clusters apart
    spread: float  # in the data's units; it sets the digits that are shown
    is_direction: bool = False  # it has no high or low, and its deviations are distances
    pair: list[float] | None = None  # of a two-valued column

    @property
    def name(self) -> str:
        if self.pair:
            return f"{self.column} = {self.level}"
        return f"{self.column}: {self.level}" if self.level else self.column

    def shown(self, value: float) -> str:
        """From the data's units."""
        if np.isnan(value):
            return UNKNOWN
        return f"{np.clip(self.share(value), 0, 1):.0%}" if self.level else figure(value, self.spread)

    def share(self, value: float) -> float:
        low, high = self.pair or (0.0, 1.0)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Profile:
    """With its defaults it shows the whole model, as befits the site's own people."""

    model: Model
    account: Disclosure
    blank: frozenset[int] = frozenset()  # clusters of which nothing is shown
    is_partial: bool = False  # the model lacks a cluster, whose rows the overall figures then leave out too
    partly_withheld: Mapping[int, Figures] = field(
        default_factory=dict
    )  # the features of columns that have a withheld figure

    @cached_property
    def centers(self) -> Floats:
        """NaN where unknown or withheld. An unknown coordinate holds the pooled mean, which is not the cluster's."""
        return self._shown(self.model.centers)

    @cached_property
    def features(self) -> Floats:
        """As `centers`, after the model's transforms."""
        return self._shown(self.model.fitted_centers)

    @cached_property
    def noise(self) -> Floats:
        """In `features`; 0 where there is none, or the model does not say."""
        noise = np.array(self.model.center_noise or np.zeros_like(self.features))
        for column in (column for column in self.model.inputs if len(column.levels) == 2):
            at = self.model.columns.index(column.feature_names[0])  # the two shares are shown as mirror images
            noise[:, at : at + 2] = np.hypot(noise[:, at], noise[:, at + 1])[:, None] / 2
        return noise

    def _known(self, of_model: list[list[float]]) -> Floats:
        centers = np.array(of_model)
        for center, unknown in zip(centers, self.model.unknown or (), strict=False):
            center[unknown] = np.nan
        return self._with_whole_shares(centers)

    def _shown(self, of_model: list[list[float]]) -> Floats:
        centers = self._known(of_model)
        for at, figures in self.partly_withheld.items():
            if figures.level is None:
                centers[figures.withheld[:-1], at] = np.nan
            if figures.is_share and not self._is_transformed[at]:
                centers[:, at] = np.array(figures.mean[:-1], np.float64)
        centers[sorted(self.blank)] = np.nan
        return centers

    @cached_property
    def _is_transformed(self) -> list[bool]:
        return [column.transform is not None for column in self.model.inputs for _ in column.feature_names]

    @cached_property
    def variance_between(self) -> Floats:
        """Of each feature's centres, weighted by the sizes if those are known."""
        centers = self._known(self.model.fitted_centers)
        return np.nan_to_num(self._average(np.square(centers - self._average(centers))))

    @cached_property
    def overall(self) -> Floats:
        """The mean of the features."""
        if self.is_partial or (self.account.has_rough_means and self.model.sizes is not None):
            return self._average(self._known(self.model.fitted_centers))
        return np.asarray(self._with_whole_shares(np.array([self.model.fitted_mean]))[0])

    @cached_property
    def traits(self) -> list[Trait]:
        model, std = self.model, np.array(self.model.std)
        divisors = np.where(std > 0, std, 1.0)
        deviations = np.nan_to_num((self.features - self.overall) / divisors)
        directions = self._directions(deviations)
        weights = np.nan_to_num(self._average(deviations**2))
        overall, spreads = self._in_data_units(self.overall, std)
        labels = [
            (column.name, level) if level else (name, "")
            for column in model.inputs
            for name, level in zip_longest(column.feature_names, column.levels)
        ]
        traits = []
        for at, (name, level) in enumerate(labels):
            pair = (model.two_valued or {}).get(name)
            level = value_name(pair[1]) if pair else level
            numbers = self.centers[:, at], deviations[:, at], self.noise[:, at] / divisors[at], weights[at], spreads[at]
            trait = Trait(name, level, "", [], *numbers, is_direction=at in directions, pair=pair)
            *values, whole = self._texts(trait, at, overall[at])
            traits.append(replace(trait, overall=whole, values=values))
        return traits

    def _texts(self, trait: Trait, at: int, overall: float) -> list[str]:
        """For each cluster, and last for all rows."""
        published = self.partly_withheld.get(at)
        if published and published.is_share and not self._is_transformed[at]:
            overall = np.nan if published.mean[-1] is None else published.mean[-1]
        texts = [trait.shown(value) for value in (*trait.centers, overall)]
        for cluster in np.flatnonzero(self._is_loud[:, at]):
            noise = self._noise_in_data_units[cluster, at]
            in_numbers = figure(noise, min(trait.spread, 10 * noise))
            texts[cluster] += f" ± {trait.shown(noise + (trait.pair or [0.0])[0]) if trait.level else in_numbers}"
        # Under noise, a column that reads constant may have a few other values.
        dashes = set(
            range(len(texts)) if self.model.has_noise and not (self.model.std[at] or trait.level) else self.blank
        )
        if published:
            dashes |= {line for line, n in enumerate(published.n) if published.withheld[line] and n}
        return [WITHHELD if line in dashes else text for line, text in enumerate(texts)]

    @cached_property
    def _noise_in_data_units(self) -> Floats:
        """A cycle's is left out, since its two features are no direction and concentration."""
        layout = Layout(self.model.inputs)
        ends = (layout.computed(np.nan_to_num(self.features) + sign * self.noise) for sign in (-1, 1))
        low, high = (layout.shown(layout.in_data_units(each)) for each in ends)
        is_cycle = [bool(column.period) for column in self.model.inputs for _ in column.feature_names]
        return np.where(is_cycle, 0.0, (high - low) / 2)

    @cached_property
    def _is_loud(self) -> Bools:
        std, (of_std, of_value) = np.array(self.model.std), _LOUD_IN_A_SMALL_VALUE
        is_much = (self.noise > of_std * std) & (self._noise_in_data_units > of_value * np.abs(self.centers))
        is_much &= [
            not column.levels and column.name not in (self.model.two_valued or {})
            for column in self.model.inputs
            for _ in column.feature_names
        ]
        return np.asarray(
            (is_much | (self.noise > _LOUD * std)) & (self._noise_in_data_units > 0) & ~np.isnan(self.centers)
        )

    @property
    def shows_noise(self) -> bool:
        return bool(self._is_loud.any())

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
        """Over the clusters (k, d) that have a value; NaN where there is none."""
        weights = np.maximum(self.model.sizes or [1] * len(values), 1)[:, None] * ~np.isnan(values)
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


def value_name(value: float) -> str:
    """Of one of a column's two values."""
    return f"{value:.15g}"


def whence(profile: Profile) -> str:
    model, n_contributors = profile.model, profile.account.n_contributors
    n_sites = len(model.data_sites)
    if not n_contributors:
        return at_sites(n_sites, model.where, model.n_sites_with_rows)
    return f"from {counted(n_contributors, 'contributor')}" + f" and {counted(n_sites, 'site')}" * bool(n_sites)


def at_sites(n_sites: int, where: str | None, n_with_rows: int | None) -> str:
    """A filter can leave a site with no rows, and not every job can count those."""
    if where is None or n_with_rows == n_sites:
        return f"at {n_sites} sites"
    return f"at up to {n_sites} sites" if n_with_rows is None else f"at {n_with_rows} of {n_sites} sites"


def headline(profile: Profile) -> str:
    model, about = profile.model, "" if profile.account.counts_rows_exactly else "About "
    return f"{about}{counted(model.n_rows, 'row')} {whence(profile)}, in {counted(len(model.centers), 'cluster')}"


def ending(profile: Profile) -> str:
    """How Lloyd's algorithm ended, to follow its name."""
    model, iterations = profile.model, counted(profile.model.n_iter, "iteration")
    if not profile.account.has_fixed_iterations:
        return (
            f"converged after {iterations}" if model.converged else f"stopped after {iterations}, before it converged"
        )
    if model.converged is None:
        return f"ran a fixed {iterations}"
    state = "had settled" if model.converged else "were still moving"
    return f"ran a fixed {iterations}, by the end of which the centres {state}"


def gaps(model: Model) -> str:
    """The columns that have missing cells, with how many. Empty if there is none."""

    def share(n_cells: int) -> str:
        return f"{n_cells / model.n_rows:.1%}" if n_cells >= model.n_rows / 1000 else "under 0.1%"

    pairs = zip(model.inputs, model.imputed, strict=True)
    return ", ".join(f"{column.name} {share(n_cells)}" for column, n_cells in pairs if n_cells)


def gap_treatment(model: Model) -> str:
    return "filled with the pooled mean" if model.fill == "mean" else "left out of distances and averages"

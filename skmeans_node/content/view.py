"""A model in the words and numbers that all of its sections share, with a dash for what a page may not show.

On a page, a cluster of very few rows is left blank, and so is a cell that the profile withholds. Without noise that
protects nobody, since the other figures give them back. So all that such a job writes needs a disclosure check.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.content.numbers import WITHHELD, figure
from skmeans_node.features.columns import Layout
from skmeans_node.spec.model import DISCLOSURE_CHECK, SMALLEST_SHOWN, Input, Model, parsed_model
from skmeans_node.spec.profile import Figures
from skmeans_node.tables.names import with_noun

UNKNOWN = "unknown"
NOISE_LEGEND = "A ± gives one standard deviation of the noise in a centre, where that is large."


_LOUD = 0.1  # of a column's standard deviation: so much noise is shown beside a centre ...
_LOUD_IN_A_SMALL_VALUE = 0.02, 0.2  # ... and so is this much, if it is also this share of the value


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    """What a method tells people about one of its models, so that no section has to ask which method ran."""

    setting: str  # the method and its privacy level, in a few words
    procedure: str  # how the sites computed and what protected the rows, in sentences for a paper
    counts_rows_exactly: bool
    remarks: Sequence[str] = ()  # what the summary must add
    size_noise: str = ""
    faint_size: float = 0.0  # a cluster of fewer rows may be noise alone
    less_noise: str = "Try a lower k, or fewer columns."
    has_fixed_iterations: bool = False  # it runs them all, whenever the centres settle
    column_terms: dict[str, str] = field(default_factory=dict)
    has_rough_means: bool = False  # the centres then give the better overall mean
    has_whole_rows: bool = True  # at each site
    n_contributors: int = 0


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
    average: str = ""  # what its values are, if they are no plain means

    @property
    def name(self) -> str:
        if self.pair:
            return f"{self.column} = {self.level}"
        if self.level:
            return f"{self.column}: {self.level}"
        return f"{self.column} ({self.average})" if self.average else self.column

    def shown(self, value: float) -> str:
        """From the data's units."""
        if np.isnan(value):
            return UNKNOWN
        return f"{np.clip(self.share(value), 0, 1):.0%}" if self.level else figure(value, self.spread)

    def share(self, value: float) -> float:
        low, high = self.pair or (0.0, 1.0)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class ModelView:
    """With its defaults it shows the whole model, as befits the site's own people."""

    model: Model
    account: Disclosure
    blank: frozenset[int] = frozenset()  # clusters of which nothing is shown
    is_partial: bool = False  # the model lacks a cluster, whose rows the overall figures then leave out too
    # By feature, the figures of the columns that have a withheld one.
    partly_withheld: Mapping[int, Figures] = field(default_factory=dict)
    is_brief: bool = False  # it is for a terminal, which has room for less

    @property
    def shown_clusters(self) -> list[int]:
        return [at for at in range(len(self.model.centers)) if at not in self.blank]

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
            (column.name, level, "") if level else (name, "", _kind_of_average(column, name))
            for column in model.inputs
            for name, level in zip_longest(column.feature_names, column.levels)
        ]
        traits = []
        for at, (name, level, average) in enumerate(labels):
            pair = (model.two_valued or {}).get(name)
            level = value_name(pair[1]) if pair else level
            numbers = self.centers[:, at], deviations[:, at], self.noise[:, at] / divisors[at], weights[at], spreads[at]
            trait = Trait(name, level, "", [], *numbers, is_direction=at in directions, pair=pair, average=average)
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
        is_hidden = self.model.has_noise and not (self.model.std[at] or trait.level)
        dashes = set(range(len(texts)) if is_hidden else self.blank)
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


def _kind_of_average(column: Input, feature: str) -> str:
    """A centre is the mean after the transform, taken back to the data's units."""
    if (transform := column.transform) is None:
        return ""
    if transform.function == "cycle":
        return "circular mean" if feature == column.name else ""
    kind = {None: "mean", "log": "geometric mean"}.get(transform.function, f"mean on the {transform.function} scale")
    return f"{kind}, after clipping" if transform.percentiles else kind


def value_name(value: float) -> str:
    """Of one of a column's two values."""
    return f"{value:.15g}"


def whence(view: ModelView) -> str:
    model, n_contributors = view.model, view.account.n_contributors
    n_sites = len(model.data_sites)
    if not n_contributors:
        return at_sites(n_sites, model.where, model.n_sites_with_rows)
    beside = f" and {with_noun(n_sites, 'site')}" if n_sites else ""
    return f"from {with_noun(n_contributors, 'contributor')}{beside}"


def at_sites(n_sites: int, where: str | None, n_with_rows: int | None) -> str:
    """A filter can leave a site with no rows, and not every job can count those."""
    if where is None or n_with_rows == n_sites:
        return f"at {n_sites} sites"
    return f"at up to {n_sites} sites" if n_with_rows is None else f"at {n_with_rows} of {n_sites} sites"


def headline(view: ModelView) -> str:
    model, about = view.model, "" if view.account.counts_rows_exactly else "About "
    clusters = ("a model's " if model.applied else "") + with_noun(len(model.centers), "cluster")
    return f"{about}{with_noun(model.n_rows, 'row')} {whence(view)}, in {clusters}"


def shareable(model: Model, account: Disclosure) -> ModelView:
    blank = frozenset(at for at, size in enumerate(model.sizes or ()) if size < SMALLEST_SHOWN)
    # Without noise, a cluster that the model lacks was empty.
    lacks_rows = model.has_noise and len(model.centers) < model.k
    return ModelView(model, account, blank, lacks_rows, _partly_withheld(model, blank))


def _partly_withheld(model: Model, blank: Collection[int]) -> dict[int, Figures]:
    """By their place in the model: all features of a column in which the profile withholds a shown cluster's figure."""
    if model.profile is None or not model.profile.hides_small_cells:
        return {}
    clustered = [each for each in model.profile.figures if each.is_clustered]
    lacking = (each for each in clustered if None in each.mean)
    names = {each.column for each in lacking if any(own and at not in blank for at, own in enumerate(each.withheld))}
    by_name = {(each.column, each.level): each for each in clustered if each.column in names}
    keys = [
        (column.name, level) for column in model.inputs for _, level in zip_longest(column.feature_names, column.levels)
    ]
    return {at: by_name[key] for at, key in enumerate(keys) if key in by_name}


def private_because(model: Model) -> str | None:
    """Of all the files of its job."""
    if not model.has_noise:
        return DISCLOSURE_CHECK
    if model.applied and not all(parsed_model(text).has_noise for text in model.applied.models):
        return f"they repeat figures of a model to which {DISCLOSURE_CHECK}"
    return None

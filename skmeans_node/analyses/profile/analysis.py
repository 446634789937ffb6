"""Every job on the ring profiles its clusters, and a sealed one does if it names columns with --profile."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skmeans_node.analyses.analysis import Analysis, OutputFile
from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.analyses.profile import display
from skmeans_node.analyses.profile.bounded import HISTOGRAMS, MEANS, QUARTILE_ROUNDS, BoundedTotals
from skmeans_node.analyses.profile.comparison import N_SIMULATED, FigureTable
from skmeans_node.analyses.profile.csv_file import PROFILE_HEADERS, write_profile_csv
from skmeans_node.analyses.profile.figures import Measured
from skmeans_node.analyses.profile.pooled import PooledTotals
from skmeans_node.content.blocks import Section
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import ModelView
from skmeans_node.privacy.shared import FINE_NOISE_IN_WORDS
from skmeans_node.spec.job import QUANTILE_ROUNDS
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import ClusterProfile, Comparison, Figures
from skmeans_node.tables.names import key_of


class Profiling(Analysis):
    name = "the profile"
    files = (OutputFile("profile.csv", write_profile_csv, PROFILE_HEADERS, "profiles/k{}.csv"),)
    tables = {"table1.html": display.comparison}  # noqa: RUF012

    def is_asked(self) -> bool:
        return not self.spec.describe and (self.spec.mode != "sealed" or bool(self.spec.profile))

    def check(self) -> None:
        """It works with every method."""

    def columns(self) -> Sequence[str]:
        return self.spec.profile or ()

    def needs_fine_noise(self) -> bool:
        return bool(set(map(key_of, self.columns())) - set(map(key_of, self.spec.columns or ())))

    def max_rounds(self) -> int:
        if self.spec.is_paid_from_budget:
            return 1 + QUARTILE_ROUNDS
        measuring = (
            self.spec.measuring_rounds if self.spec.transform or self.spec.profile or self.spec.model_texts else 0
        )
        fine = 3 if self.spec.has_fine_noise and self.needs_fine_noise() else 0  # two, and the sums of the other k
        return measuring + fine + QUANTILE_ROUNDS + 2  # the correlations, and the sums

    def budget_shares(self) -> dict[str, int]:
        if not self.spec.finds_clusters:
            return {MEANS: 30, HISTOGRAMS: 15}
        return {MEANS: 20, HISTOGRAMS: 10} if self.spec.profile else {MEANS: 5, HISTOGRAMS: 4}

    def reveals(self) -> str:
        spec, told = self.spec, "Each clustered column's count, mean, spread, histogram and quartiles by cluster."
        if spec.profile:
            told += f" The same goes for {', '.join(spec.profile)}."
        if spec.has_fine_noise and self.needs_fine_noise():
            told += f" Their counts and means have {FINE_NOISE_IN_WORDS}."
            told += " Whether a cluster has any gap in one of those columns is opened with no noise."
        if spec.k_max > 1 and spec.privacy != "dp" and spec.mode != "sealed" and not spec.model_texts:
            told += " Also the clustered columns' correlations."
        return told

    async def prepare(self, job: JobContext) -> None:
        layout, own = job.layout, set(map(key_of, self.columns()))
        layout = replace(layout, beside=[column for column in layout.beside if key_of(column.name) in own])
        self._totals = await (
            BoundedTotals.prepare(job, layout, job.budget) if job.budget else PooledTotals.prepare(job, layout)
        )

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        totals = self._totals or PooledTotals.of_clustered(job.rounds)
        totals.rows.clustered = await job.labeller()
        fits = [replace(fit, sizes=model.sizes) for fit, model in zip(fits, models, strict=True)]
        by_model = await totals.measure(fits)

        def with_profile(model: Model, measured: Measured) -> Model:
            figures = replace(measured, clustered={column.name for column in model.inputs}).figures()
            profile = ClusterProfile(
                figures=figures, correlations=measured.correlations, hides_small_cells=job.budget is None
            )
            if measured.sizes:
                model = model.with_sizes(measured.sizes)
            return model.model_copy(update={"profile": profile, "notes": [*model.notes, *measured.notes]})

        return await job.host.compute(lambda: list(map(with_profile, models, by_model)))

    @classmethod
    def files_of(cls, model: Model) -> Sequence[OutputFile]:
        """A job that opened only its centres writes those."""
        return () if model.description else cls.files

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        if model.profile is None:
            return None
        beside = dict.fromkeys(each.column for each in model.profile.figures if not each.is_clustered)
        return {"profile": list(beside) or None}

    @classmethod
    def renumbered(cls, model: Model, order: Sequence[int]) -> Model:
        assert model.profile
        figures = [each.reordered(order) for each in model.profile.figures]
        return model.model_copy(update={"profile": model.profile.model_copy(update={"figures": figures})})

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        yield display.comparison(view)
        if not view.is_brief:
            yield display.distributions(view)

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        assert model.profile
        figures = model.profile.figures
        if summaries := _summaries(figures):
            yield f"We describe the clusters by {in_words(summaries)}."
        if intervals := _intervals(figures):
            widened = ", widened by the added noise" if model.has_noise else ""
            given = f"95% intervals ({in_words(intervals)}){widened}"
            yield f"For variables that took no part in the clustering we give {given}."
        tests = {each.column: each.comparison for each in figures if each.comparison}
        for test, columns in _by_test(tests).items():
            yield f"We compared {in_words(columns)} across the clusters by {test}."
        if partly := list(dict.fromkeys(each.column for each in figures if each.comparison and each.remark)):
            yield f"For {in_words(partly)}, the comparison left out clusters whose figures were withheld."
        if tests:
            allowing = ", and the tests allow for the added noise" if model.has_noise else ""
            yield f"The tested variables took no part in the clustering{allowing}."
            yield "These comparisons are not adjusted for the site, or for any other variable."


def _summaries(figures: Sequence[Figures]) -> list[str]:
    """Those that the profile has at least one of."""
    numbers = [each for each in figures if not each.is_share]
    lists: dict[str, list[list[float | None] | None]] = {
        "means": [each.mean for each in numbers],
        "standard deviations": [each.sd for each in numbers],
        "quartiles": [each.median for each in numbers],
        "shares": [each.mean for each in figures if each.is_share],
    }
    return [name for name, own in lists.items() if any(x is not None for each in own for x in (each or ())[:-1])]


def _intervals(figures: Sequence[Figures]) -> list[str]:
    if not figures:
        return []
    has_one = [not np.isnan(lows).all() for lows in FigureTable(figures).intervals[0]]
    kinds = {each.is_share for each, has in zip(figures, has_one, strict=True) if has}
    return ["Wilson's for shares" if is_share else "Student's t for means" for is_share in sorted(kinds)]


def _by_test(tests: Mapping[str, Comparison]) -> dict[str, list[str]]:
    columns = defaultdict(list)
    for column, comparison in tests.items():
        if len(comparison.degrees) == 2:
            test, effect = "one-way analysis of variance", "η²"
            test += ", taking the larger of Fisher's and Welch's p-values" if comparison.welch else ""
        else:
            test, effect = "Pearson's χ² test", "Cramér's V"
            if comparison.margins:
                test += f", with a p-value from {N_SIMULATED:,} random tables of the same margins"
        columns[test if comparison.effect is None else f"{test}, and give {effect} as the effect size"].append(column)
    return columns

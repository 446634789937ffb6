"""A job with --apply puts a model's clusters in the place of its own, so every other analysis is about those."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.analyses.applied import display
from skmeans_node.analyses.applied.options import ApplyOptions
from skmeans_node.analyses.applied.publish import Application
from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.compute.frozen import FrozenClusters
from skmeans_node.compute.labels import Predictor
from skmeans_node.content.blocks import Section
from skmeans_node.content.view import ModelView
from skmeans_node.features.agreement import models_of
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.planning.units import columns_unlike_model
from skmeans_node.spec import limits
from skmeans_node.spec.errors import OptionConflict
from skmeans_node.spec.job import job_options, options_from
from skmeans_node.spec.model import Model
from skmeans_node.tables.column import Column

_COUNTS = "the clusters' sizes and how well the rows fit"


class Applying(Analysis):
    name = "--apply"
    Options = ApplyOptions
    pictures = {"flow.svg": display.flow_chart}  # noqa: RUF012

    @property
    def _models(self) -> list[Model]:
        return models_of(self.spec)

    def check(self) -> None:
        spec, options = self.spec, self.options
        if options.apply is None:
            name = "refit" if options.refit else "against"
            raise OptionConflict(name, f"--{name} needs --apply")
        if spec.mode == "sealed":
            raise OptionConflict(
                "mode",
                "--apply does not work in sealed mode, which opens no totals to compare the rows by. A site that holds "
                "whole rows can label its own with `skmeans predict`",
            )
        if options.refit and options.against:
            raise OptionConflict("against", "give --refit or --against, not both: a job has one cross-table")
        if (options.refit or options.against) and max(
            len(each.centers) for each in self._models
        ) > limits.MAX_COMPARED_K:
            name = "refit" if options.refit else "against"
            raise OptionConflict(name, f"--{name} takes models of up to {limits.MAX_COMPARED_K} clusters")
        decided = options_from(self._models[0], is_refitted=options.refit)
        given = dict(spec) | {"k": spec.k_max if spec.k_min == spec.k_max else None}
        for name, option in job_options().items():
            if option.with_model == "refused" and given.get(name, option.default) != decided.get(name, option.default):
                raise OptionConflict(name, f"the model decides {option.flag}, so leave it out")

    def columns(self) -> Sequence[str]:
        return [column.name for model in self._models[1:] for column in model.inputs]

    def held_out(self) -> Sequence[str]:
        return ()

    def budget_shares(self) -> dict[str, int]:
        return {_COUNTS: 10 if self.options.refit else 17}

    def reveals(self) -> str:
        told = "How many rows fall into each of the model's clusters, how many are outliers, and their mean distance."
        if self.options.refit or self.options.against:
            other = "a fresh clustering" if self.options.refit else "the second model"
            told += f" Also the rows in each pair of a cluster of the model and one of {other}."
        return f"{told} Every site gets the whole model."

    def check_table(self, columns: Sequence[Column]) -> None:
        for plan in map(FeaturePlan.of, self._models):
            plan.layout.features_in(columns)
            plan.require_defined(columns, self.spec.where)

    async def check_rows(self, job: JobContext) -> None:
        """Under dp nothing may depend on the rows, and a filter may well choose unusual ones, or be aimed at a few.

        The pooled shift alone then tells of another unit.
        """
        if self.spec.is_paid_from_budget or self.spec.where is not None:
            return
        for plan in map(FeaturePlan.of, self._models):

            def unlike(plan: FeaturePlan = plan) -> list[str]:
                return columns_unlike_model(plan, job.open_rows(plan.layout).moments(None), job.host.columns)

            job.host.doubt_units(await job.host.compute(unlike), "the model's")

    async def clusters(
        self, job: JobContext, fits: Sequence[Fit], models: list[Model]
    ) -> tuple[Sequence[Fit], list[Model]]:
        predictor = Predictor(self._models[0])
        plan, centers = predictor.plan, predictor.centers
        job.frozen = frozen = await job.host.compute(lambda: FrozenClusters(job.open_rows(plan.layout), plan, centers))
        job.rounds.rows.clustered = frozen
        if job.budget is not None:
            job.budget.pay_for(_COUNTS)
        self._application = await Application.count(job, models[0] if self.options.refit else None)
        frozen.withhold(self._application.is_withheld)
        applied = self._application.in_place_of(models[0])
        return [Fit(k=len(centers), centers=centers, n_iter=0, sizes=applied.sizes, is_frozen=True)], [applied]

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        """It comes last, since the sizes may have been counted again, and the profile has the quartiles."""
        return [await job.host.compute(lambda: self._application.completed(models[0]))]

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        if (applied := model.applied) is None:
            return None
        compared_with = applied.agreement and applied.agreement.compared_with
        against = {"against": applied.models[1]} if compared_with == "against" else {}
        return {"apply": applied.models[0], "refit": compared_with == "refit"} | against

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        """They need the earlier model as a page may show it, so `report/applied.py` has them."""
        yield from ()

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        return display.methods_text(model)

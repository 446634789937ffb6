"""The steps of every job at one site, whatever its method: agree, plan the features, fit, analyse, and label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.analyses.registry import analyses_of
from skmeans_node.arrays import Floats, Labels, rounded
from skmeans_node.privacy.withholding import ROWS_PER_CLUSTER
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import DISCLOSURE_CHECK, Model, Seconds

PER_ROW = (
    "a site accepts several rows for one person (repeated_ids), so the sizes count rows, and any privacy guarantee is "
    "per row, not per person"
)


@dataclass(frozen=True)
class Outcome:
    models: list[Model]  # the recommended one first
    transcript_digest: bytes
    labels: Callable[[], Iterator[tuple[Labels, Floats]]] | None  # of this site's rows, under the first model
    joint_labels: Labels | None = None  # instead, where rows are matched by id; -1 for one that took no part


class Fitting(JobContext, ABC):
    """A method's own steps. The driver calls them in the order in which they stand here."""

    seconds = Seconds(load=0.0, init=0.0, lloyd=0.0)  # `fit` sets these, if it publishes them
    n_other_rounds = 0  # beside those of `rounds`

    @abstractmethod
    async def agree(self) -> None:
        """Meet the other sites, and settle the columns."""

    @abstractmethod
    async def plan(self) -> PooledScale:
        """Measure the columns."""

    @abstractmethod
    async def fit(self) -> Sequence[Fit]:
        """The recommended k comes first."""

    async def label(self, models: list[Model]) -> Outcome:
        if self.frozen is not None:
            return Outcome(models, self.rounds.transcript_digest, self.frozen.label)
        centers = self.rounds.frame.layout.computed(np.array(models[0].fitted_centers))
        return Outcome(models, self.rounds.transcript_digest, lambda: self.rounds.rows.partition.label(centers))


async def run_job(fitting: Fitting) -> Outcome:
    spec, analyses = fitting.spec, analyses_of(fitting.spec)
    for analysis in analyses:
        await analysis.check_rows(fitting)
    await fitting.agree()
    frame, fits = await _planned_and_fitted(fitting, analyses)
    models = [_model(fitting, frame, fit, fits[0].k) for fit in fits]
    for analysis in analyses:
        fits, models = await analysis.clusters(fitting, fits, models)
    checks = [analysis for analysis in analyses if analysis.only_checks]
    others = [analysis for analysis in analyses if not analysis.only_checks]
    lines = (_analysed(fitting, line, fits, models) for line in (checks, others))
    models = list(map(_merged, *await fitting.rounds.together(*lines)))
    n_rounds = fitting.rounds.count + fitting.n_other_rounds
    outcome = await fitting.label([model.model_copy(update={"n_rounds": n_rounds}) for model in models])
    return replace(outcome, labels=None) if spec.describe else outcome


async def _planned_and_fitted(fitting: Fitting, analyses: Sequence[Analysis]) -> tuple[PooledScale, Sequence[Fit]]:
    async def prepare() -> None:
        for analysis in analyses:
            await analysis.prepare(fitting)

    async def plan_and_fit() -> tuple[PooledScale, Sequence[Fit]]:
        frame = await fitting.plan()
        if not fitting.rounds.are_shared:
            await prepare()
        if not fitting.spec.finds_clusters:
            return frame, [Fit(k=1, centers=frame.plan.mean[None], n_iter=0)]
        return frame, await fitting.fit()

    if not fitting.rounds.are_shared:
        return await plan_and_fit()
    found: tuple[PooledScale, Sequence[Fit]] = (await fitting.rounds.together(prepare(), plan_and_fit()))[1]
    return found


async def _analysed(
    fitting: Fitting, analyses: Sequence[Analysis], fits: Sequence[Fit], models: list[Model]
) -> list[Model]:
    for analysis in analyses:
        if fitting.budget is not None:
            fitting.budget.pay_for(next(iter(analysis.budget_shares())))
        models = await analysis.run(fitting, fits, models)
    return models


def _merged(checked: Model, other: Model) -> Model:
    found = {"validity": checked.validity, "scores": checked.scores, "analyses": checked.analyses | other.analyses}
    return other.model_copy(update=found)


def _model(fitting: Fitting, frame: PooledScale, fit: Fit, recommended_k: int) -> Model:
    spec, shown = fitting.spec, frame.layout.shown
    parts = {
        each.name: getattr(fit, each.name) for each in fields(fit) if each.name not in ("own", "moments", "is_frozen")
    }
    parts |= frame.plan.both_ways("centers", fit.centers)
    has_unknown = fit.unknown is not None and fit.unknown.any()
    parts["unknown"] = [np.flatnonzero(row).tolist() for row in shown(parts["unknown"])] if has_unknown else None
    if fit.center_noise is not None:
        parts["center_noise"] = shown(rounded(fit.center_noise, fit.center_noise / 10)).tolist()
    parts["notes"] = [*fit.notes, PER_ROW] if frame.layout.repeated_ids else fit.notes
    return Model(
        release=fitting.party.job.release,
        disclosure_check=DISCLOSURE_CHECK if spec.privacy == "exact" else None,
        dataset=spec.dataset,
        sites=fitting.party.cohort.names,
        privacy=spec.privacy,
        mode=spec.mode,
        where=spec.where,
        scaling=spec.scale,
        recommended_k=recommended_k,
        n_rounds=0,
        seconds=fitting.seconds,
        **(frame.model_fields() | parts | dict(fit.own)),
    )


def check_size(spec: JobSpec, n_features: int) -> None:
    """Every site checks this as soon as it knows the columns."""
    n_values = spec.n_starts * sum(spec.ks) * n_features
    if n_values > limits.MAX_ROUND_VALUES:
        raise JobError(
            f"starts × clusters × columns comes to {n_values:,}, and the limit is {limits.MAX_ROUND_VALUES:,}; "
            "lower --starts or k, or choose fewer columns",
            option="k",
        )
    for analysis in analyses_of(spec):
        analysis.check_size(n_features)


def check_k(spec: JobSpec, n_rows: float, fewest_rows: float) -> None:
    if spec.model_texts and not spec.finds_clusters:
        return
    if fewest_rows > 1 and spec.k_max > (largest := round(n_rows) // ROWS_PER_CLUSTER):
        raise JobError(
            f"k may be at most a tenth of the rows, which is {largest} here, so that no cluster shows single rows; "
            "lower k",
            option="k",
        )
    if spec.k_max > n_rows:
        raise JobError(f"k={spec.k_max} is more than the {n_rows:.0f} rows of all sites together; lower k", option="k")

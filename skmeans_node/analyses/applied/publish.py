"""From the pooled totals to what a job that applies a model may publish. Shapes: k clusters, d features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from skmeans_node.analyses.applied.agreement import adjusted_rand, matching_order
from skmeans_node.analyses.applied.query import SITE_NOISE, AppliedCounts, AppliedTotals, Labelling
from skmeans_node.analyses.context import JobContext
from skmeans_node.analyses.profile.pooled import overall_moments
from skmeans_node.arrays import Bools, Floats, exact_sum, ordered_sum
from skmeans_node.compute.labels import OUTLYING_RADII, outlier_limits
from skmeans_node.content.view import private_because
from skmeans_node.features.agreement import models_of
from skmeans_node.features.drift import (
    SeenColumns,
    column_drifts,
    quartiles_in,
    relative_distance,
    shares_drift,
    usual_squares,
)
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.planning.plan import EMPTY_EVERYWHERE
from skmeans_node.privacy.blurred import TABLE_COUNT_NOISE
from skmeans_node.privacy.shared import FINE_NOISE
from skmeans_node.privacy.withholding import whole_counts_of
from skmeans_node.rounds.query import packed
from skmeans_node.spec.applied import Agreement, Applied, ColumnDrift
from skmeans_node.spec.model import SMALLEST_SHOWN, Guarantee, Model, Seconds, digest_of_json
from skmeans_node.tables.names import key_of

_CLEARLY = 3.0  # standard deviations of noise
_SQUARES_NOISE = 0.05  # in the mean squared distance, as a share of the usual one; the cap is set to give this
_CAPS = OUTLYING_RADII * OUTLYING_RADII, 400.0
_LOUDEST_SQUARES = 0.5  # with more noise, the distance is withheld
_NO_TIME = Seconds(load=0.0, init=0.0, lloyd=0.0)
_OF_THE_MODEL = (
    *("names", "columns", "centers", "transformed_centers", "unknown", "center_noise", "radii", "inputs", "mean"),
    *("transformed_mean", "std", "scaling", "scale", "fences", "two_valued", "fill", "imputed"),
)


@dataclass(frozen=True)
class Application:
    job: JobContext
    model: Model
    other: Model | None  # the second model, or the fresh one
    query: AppliedTotals
    counts: AppliedCounts
    noise: float  # in each count

    @classmethod
    async def count(cls, job: JobContext, fresh: Model | None) -> Self:
        model, *against = models_of(job.spec)
        other, noise = fresh or next(iter(against), None), SITE_NOISE * job.rounds.level.count_noise
        if job.budget is not None:
            noise = job.budget.level.noise_in(1, n_terms=4 if other else 3)
        query = AppliedTotals(
            model=Labelling.of(model),
            other=Labelling.of(other) if other else None,
            outlier_limits=packed(outlier_limits(model)),
            usual=_usual_square(model),
            cap=float(np.clip(_SQUARES_NOISE * job.rounds.frame.n_rows / noise, *_CAPS)) if noise else None,
        )
        return cls(job, model, other, query, await job.rounds.agreed(query), noise)

    @property
    def _fewest(self) -> float:
        """A count below this is withheld. Exact files need a disclosure check anyway."""
        return max(SMALLEST_SHOWN, _CLEARLY * self.noise) if self.noise else 0.0

    @cached_property
    def is_withheld(self) -> Bools:
        """(k,). Such a cluster may hold one row, which its sums would show."""
        return self.counts.sizes < self._fewest

    @cached_property
    def _sizes(self) -> Floats:
        """(k,), the withheld ones too."""
        return np.array(whole_counts_of(self.counts.sizes), np.float64)

    def in_place_of(self, own: Model) -> Model:
        """`own` is the job's own model, of which only the facts about the job stay."""
        k, sizes = len(self.model.centers), (self._sizes * ~self.is_withheld).astype(np.int64).tolist()
        unmeasured = dict.fromkeys(["inertia", "inertia_noise", "converged", "withheld_starts"])
        counted = {"k": k, "recommended_k": k, "sizes": sizes, "n_iter": 0, "history": [], "scores": []}
        fresh = own.notes if self.job.spec.finds_clusters else []
        about: dict[str, Any] = {"guarantee": self._guarantee(), "seconds": _NO_TIME}
        about["notes"] = [f"in the fresh clustering, {note}" for note in fresh] or own.notes
        taken = {name: getattr(self.model, name) for name in _OF_THE_MODEL}
        return own.model_copy(update=taken | unmeasured | counted | about)

    def _guarantee(self) -> Guarantee | None:
        if (budget := self.job.budget) is None:
            return None
        epsilon, delta = self.job.spec.epsilon_delta
        bounds = {name: list(pair) for name, pair in budget.bounds.items()}
        rho = float(budget.level.rho)
        return Guarantee(epsilon=epsilon, delta=delta, rho=rho, bounds=bounds, size_noise=self.noise, inertia_noise=0.0)

    def completed(self, result: Model) -> Model:
        """`result` is that of `in_place_of`, after the other analyses."""
        spec, model = self.job.spec, self.model
        sizes = np.where(self.is_withheld, self._sizes, result.sizes or 0)
        n_rows, size_noise = round(float(ordered_sum(sizes))), FINE_NOISE if spec.has_fine_noise else self.noise
        shown = [None if hidden else round(size) for size, hidden in zip(sizes.tolist(), self.is_withheld, strict=True)]
        earlier_shares, index, have_changed = shares_drift(model, sizes, size_noise)
        agreement, texts = self._agreement()
        epsilon, delta = spec.epsilon_delta if spec.epsilon else (None, None)
        applied = Applied(
            model=digest_of_json(texts[0]),
            model_job=model.attestation.job if model.attestation else None,
            dataset=spec.dataset,
            sites=result.sites,
            privacy=spec.privacy,
            epsilon=epsilon,
            delta=delta,
            where=spec.where,
            n_rows=n_rows,
            sizes=shown,
            size_noise=size_noise or None,
            shares=[None if size is None else size / max(n_rows, 1) for size in shown],
            earlier_shares=earlier_shares,
            stability_index=index,
            shares_have_changed=have_changed,
            columns=self._columns(result),
            agreement=agreement,
            models=texts,
            **self._fit(sizes),
        )
        result = result.model_copy(
            update={"sizes": [size or 0 for size in shown], "n_rows": n_rows, "applied": applied}
        )
        check = {"disclosure_check": private_because(result)}
        return result.model_copy(update=check | {"applied": applied.model_copy(update=check)})

    def _fit(self, sizes: Floats) -> dict[str, Any]:
        n_rows, counts, cap = max(float(ordered_sum(sizes)), 1.0), self.counts, self.query.cap
        distance = relative_distance(self.model, sizes, counts.squares)
        outliers = {"outlier_share": min(1.0, max(0.0, counts.n_outliers / n_rows))}
        if cap is None:
            return outliers | {"relative_distance": distance}
        doubt = self.noise * cap * self.query.usual / max(counts.squares, 1e-300)
        distance = distance if doubt <= _LOUDEST_SQUARES else None
        return outliers | {
            "outlier_noise": self.noise / n_rows,
            "relative_distance": distance,
            "distance_noise": distance and distance * doubt / 2,
            "distance_cap": math.sqrt(cap),
        }

    def _columns(self, result: Model) -> dict[str, ColumnDrift]:
        rounds, budget, plan = self.job.rounds, self.job.budget, FeaturePlan.of(self.model)
        frame = rounds.frame
        moments = budget.within_bounds if budget else overall_moments(frame, rounds.level)
        measured = {key: at for at, key in enumerate(frame.layout.keys)}
        places = [measured.get(key, -1) for key in plan.layout.keys]
        counts, mean, variance, noise, variance_noise = (np.append(each[0], np.nan)[places] for each in moments.terms)
        left_out = {key_of(name): reason for name, reason in frame.layout.left_out.items()}
        for column, block in zip(plan.layout.inputs, plan.layout.blocks, strict=True):
            if left_out.get(key_of(column.name)) == EMPTY_EVERYWHERE:
                counts[block] = 0
        count_noise = budget.missing_noise if budget else math.sqrt(2) * TABLE_COUNT_NOISE * rounds.level.count_noise
        quartiles = quartiles_in(result, plan)
        seen = SeenColumns(frame.n_rows, counts, mean, variance, quartiles, noise, variance_noise, count_noise)
        return {
            name: column.model_copy(update={"withheld": left_out.get(key_of(name))})
            for name, column in column_drifts(self.model, seen).items()
        }

    def _agreement(self) -> tuple[Agreement | None, list[str]]:
        """With both models as JSON. Fresh clusters are numbered after the model's."""
        texts, other, table = self.job.spec.model_texts, self.other, self.counts.table
        if other is None:
            return None, texts
        if is_fresh := self.job.spec.finds_clusters:
            table = table[:, order := matching_order(table)]
            other = other.reordered(order).model_copy(update={"seconds": _NO_TIME})
            texts = [*texts, other.model_dump_json()]
        index, doubt = adjusted_rand(table, self.noise)
        unknown = other.unknown or [[]] * len(other.centers)
        agreement = Agreement(
            compared_with="refit" if is_fresh else "against",
            table=[[None if count < self._fewest else round(count) for count in line] for line in table.tolist()],
            ari=index,
            table_noise=self.noise or None,
            ari_noise=doubt,
            names=other.names,
            columns=other.columns,
            centers=[
                [None if at in lacking else value for at, value in enumerate(center)]
                for center, lacking in zip(other.centers, unknown, strict=True)
            ],
        )
        return agreement, texts


def _usual_square(model: Model) -> float:
    """Of a row's distance from its centre or, where the model does not tell, from the overall mean."""
    weights, squares = np.maximum(model.sizes or [1] * len(model.centers), 1), usual_squares(model)
    usual = 0.0 if squares is None else float(ordered_sum(weights * squares)) / int(weights.sum())
    return usual or exact_sum(np.square(np.divide(model.std, model.scale))) or 1.0

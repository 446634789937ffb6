"""From a model's counts and its fit to what is stored, with a reason for everything that is withheld."""

from dataclasses import dataclass

import numpy as np

from skmeans_node.analyses.outcomes.design import CodedColumn, Design
from skmeans_node.analyses.outcomes.newton import NewtonFit, telling_counts
from skmeans_node.analyses.outcomes.result import Counted, Covariate, Measure, ModelTerm, Regression, ScoreTest
from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.privacy.withholding import whole_counts_of
from skmeans_node.spec.model import SMALLEST_SHOWN

_MEASURES: dict[str, Measure] = {"cox": "hazard ratio", "logistic": "odds ratio", "linear": "difference"}
_TELLING = {"cox": "events", "logistic": "rows with the event, or without it", "linear": "rows"}
_FEWEST_IN_ALL, _FEWEST_PER_TERM = 10, 2
_FAINTEST_SPREAD = 1e-9  # the residual variance, in the outcome's units
_HANDY_UNITS = 0.3, 100.0  # with such a spread, a covariate's effect is shown for one unit
_CLEARLY = 3.0  # standard deviations of noise
_NO_FIT = (
    "the fit does not settle. Some of its columns predict the outcome all but perfectly (complete separation), or are "
    "too alike; adjust for fewer"
)


@dataclass
class ModelRun:
    """One model on its way through the rounds."""

    design: Design
    n_sites: int  # with rows in it
    withheld: str | None = None
    counts: Floats | None = None  # (2, terms): rows and events, as whole numbers
    fit: NewtonFit | None = None
    test: NewtonFit | None = None

    def start(self, counts: Floats, noise: float) -> None:
        design, self.counts = self.design, counts.copy()
        for block in design.level_blocks:
            rows, events = (whole_counts_of(each[block]) for each in counts)
            self.counts[:, block] = rows, np.minimum(events, rows)
        fit, in_all = NewtonFit(design, counts, noise), self._in_all
        n_telling, needed = telling_counts(design, *in_all), max(_FEWEST_IN_ALL, _FEWEST_PER_TERM * len(fit.fitted))
        if n_telling < needed + self.n_sites * (design.family == "linear"):
            self.withheld = f"it has too few {_TELLING[design.family]}; a model of its size needs at least {needed}"
            return
        for column, block in zip(design.covariates, design.blocks[1:], strict=True):
            if column.levels and set(block) <= set(fit.dropped):
                self.withheld = (
                    f"every level of '{column.name}' has too few {_TELLING[design.family]} (complete separation, or a "
                    "rare outcome); adjust without it"
                )
                return
        self.fit = fit
        # The test at no effect needs no estimate, so it also covers a cluster with no events.
        if design.model == "base" and (design.time or (design.outcome.levels and fit.dropped)):
            self.test = NewtonFit(design, counts, noise, is_test=True)

    @property
    def _in_all(self) -> Floats:
        assert self.counts is not None
        return ordered_sum(self.counts[:, : self.design.n_groups], axis=1)

    @property
    def moving(self) -> list[NewtonFit]:
        return [fit for fit in (self.fit, self.test) if fit and fit.is_moving]

    def stored(self, n_rows: int, noise: float, fences: list[float] | None) -> Regression:
        """`n_rows` are those of all clusters."""
        design, blocks = self.design, self.design.blocks
        regression = Regression(
            outcome=design.outcome.name,
            event=design.outcome.levels[1] if design.outcome.levels else None,
            model=design.model,
            measure=_MEASURES[design.family],
            fences=fences if fences and np.isfinite(fences).all() else None,
            treatment=_covariate(design.arm, blocks[0]) if design.arm else None,
            covariates=list(map(_covariate, design.covariates, blocks[1:])),
            withheld=self.withheld,
            whole=None,
            clusters=[],
            n_lost=None,
            terms=[],
            coefficients=[],
            sampling_covariance=[],
            noise_covariance=[],
            residual_degrees=None,
            score_test=None,
        )
        if self.counts is None:
            return regression
        by_cluster = ordered_sum(self.counts[:, : design.n_groups].reshape(2, design.k, -1), axis=2)
        n_lost = n_rows - round(self._in_all[0])
        is_whole = design.rows.is_whole if noise else not n_lost
        counted = {
            "whole": self._counted(self._in_all, noise),
            "clusters": [self._counted(own, noise) for own in by_cluster.T],
            "n_lost": 0 if is_whole else n_lost if n_lost >= SMALLEST_SHOWN else None,
        }
        return regression.model_copy(update=counted | (self._estimates(self.fit, noise) if self.fit else {}))

    def _counted(self, counts: Floats, noise: float) -> Counted:
        n, events = map(round, counts.tolist())

        def is_shown(count: int) -> bool:
            return count >= SMALLEST_SHOWN or not (count or noise)

        has_events = bool(self.design.outcome.levels) and is_shown(events) and is_shown(n - events)
        return Counted(n=n if is_shown(n) else None, events=events if has_events else None)

    def _estimates(self, fit: NewtonFit, noise: float) -> dict[str, object]:
        assert self.counts is not None
        design, sampling, degrees = self.design, fit.sampling, None
        if fit.has_failed:
            return {"withheld": _NO_FIT}
        if design.family == "linear":
            degrees = round(self._in_all[0]) - len(fit.fitted) - self.n_sites
            if fit.fitted and fit.squares <= max(_FAINTEST_SPREAD * degrees, _CLEARLY * noise):
                varies = "varies less than the noise" if noise else "does not vary"
                return {"withheld": f"the outcome {varies}, once the site and the model's terms are allowed for"}
            sampling = sampling * fit.squares / degrees
        units = [1.0] * design.n_groups + [each.unit for each in design.covariates for _ in range(each.n_terms)]
        scales = design.outcome.unit / np.array(units)
        test = self.test.test if self.test else None
        return {
            "terms": [
                ModelTerm(
                    **dict(self._counted(own, noise)),
                    withheld=self._reason(fit, term),
                    is_estimated=term not in (*fit.dropped, *fit.unclear),
                )
                for term, own in enumerate(self.counts.T)
            ],
            "coefficients": (fit.coefficients * scales).tolist(),
            "sampling_covariance": (sampling * np.outer(scales, scales)).tolist(),
            "noise_covariance": (fit.of_noise * np.outer(scales, scales)).tolist(),
            "residual_degrees": degrees,
            "score_test": test and ScoreTest(statistic=test[0], degrees=test[1]),
        }

    def _reason(self, fit: NewtonFit, term: int) -> str | None:
        design = self.design
        if any(term in block for block in design.level_blocks) and fit.telling[term] < SMALLEST_SHOWN - 0.5:
            subject = "one of its arms" if design.arm and term < design.n_groups else "it"
            return f"{subject} has fewer than {SMALLEST_SHOWN} {_TELLING[design.family]}"
        return fit.unclear.get(term)


def _covariate(column: CodedColumn, block: range) -> Covariate:
    step = float(f"1e{f'{column.unit:e}'.partition('e')[2]}")  # the power of ten below it
    is_handy = _HANDY_UNITS[0] <= column.unit < _HANDY_UNITS[1]
    return Covariate(name=column.name, levels=column.levels, terms=list(block), step=1.0 if is_handy else step)

"""Which method a job or a model belongs to, and what it reveals."""

from collections.abc import Sequence
from typing import Protocol

from skmeans_node.analyses.registry import analyses_in, analyses_of, budget_in_words
from skmeans_node.content.view import Disclosure, ModelView, shareable
from skmeans_node.methods.dp.method import DpMethod
from skmeans_node.methods.method import Method
from skmeans_node.methods.ring.method import RingMethod
from skmeans_node.methods.sealed.method import SealedMethod
from skmeans_node.spec.fields import Mode, Privacy
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy

_RING, _DP, _SEALED = RingMethod(), DpMethod(), SealedMethod()


class SpecOrModel(Protocol):
    @property
    def mode(self) -> Mode: ...

    @property
    def privacy(self) -> Privacy: ...


def method_of(job: SpecOrModel) -> Method:
    if job.mode == "sealed":
        return _SEALED
    return _DP if job.privacy == "dp" else _RING


def disclosure_of(model: Model) -> Disclosure:
    return method_of(model).disclosure(model)


def view_of(model: Model) -> ModelView:
    """As a file may show it."""
    return shareable(model, disclosure_of(model))


def would_reveal(spec: JobSpec, sites: Sequence[str]) -> dict[str, str]:
    """For a steward who has yet to decide."""
    spending = {"What it spends": budget_in_words(spec)} if spec.is_paid_from_budget else {}
    if not spec.is_sealed:
        spending["How often it asks"] = f"In up to {spec.max_rounds:,} rounds."
    return spending | method_of(spec).reveals(spec, sites, [each.reveals() for each in analyses_of(spec)], None)


def revealed_by(model: Model) -> dict[str, str]:
    """In the same words, for the job's report."""
    spec = _job_of(model)
    of_analyses = [kind(spec).reveals() for kind in analyses_in(model)]
    if model.k == 1 < spec.k_max and method_of(spec) is _RING:
        of_analyses.append("The totals behind the checks of the other values of k, which their own reports list.")
    return method_of(spec).reveals(spec, model.sites, of_analyses, model)


def _job_of(model: Model) -> JobSpec:
    """As far as its model shows what it asked."""
    options = model.preparing_options | {name: getattr(model, name) for name in ("dataset", "privacy", "mode", "where")}
    ks = [each.k for each in model.scores] or [model.k]
    options |= {"k_min": min(ks), "k_max": max(ks), "sizes": model.sizes is not None, "inertia": bool(model.scores)}
    if budget := model.guarantee or model.description:
        options |= {"epsilon": budget.epsilon, "delta": budget.delta}
    if model.sealed is not None:
        options["split"] = model.sealed.split
    for analysis in analyses_in(model):
        options |= analysis.options_in(model) or {}
    return JobSpec.model_construct(**options)


def methods_allowed(policy: Policy) -> list[Method]:
    allowed = {
        _RING: "ring" in policy.modes and not {"blurred", "exact"}.isdisjoint(policy.privacy),
        _DP: policy.allows_dp,
        _SEALED: "sealed" in policy.modes,
    }
    return [method for method, is_allowed in allowed.items() if is_allowed]


def looks_at_values(policy: Policy) -> bool:
    """Whether some job that it allows chooses its columns by what they hold."""
    return any(method is not _DP for method in methods_allowed(policy))

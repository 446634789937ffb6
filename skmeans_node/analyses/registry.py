"""Every analysis. A job runs those that it asks for in this order, and its report shows them in this order."""

from pkgutil import resolve_name

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model

_REGISTERED = (
    "describe.analysis:Describing",
    "validity.analysis:ValidityChecks",
    "outcomes.analysis:Outcomes",
    "profile.analysis:Profiling",
    "stability.analysis:Stability",
    "applied.analysis:Applying",
)

ANALYSES: list[type[Analysis]] = [resolve_name(f"skmeans_node.analyses.{name}") for name in _REGISTERED]


def analyses_of(spec: JobSpec) -> list[Analysis]:
    """Those that the job asks for. They are new objects, which may keep what they learn in one attempt."""
    return [analysis for kind in ANALYSES if (analysis := kind(spec)).is_asked()]


def analyses_in(model: Model) -> list[type[Analysis]]:
    return [kind for kind in ANALYSES if kind.options_in(model) is not None]


def budget_shares(spec: JobSpec) -> dict[str, int]:
    """How a private job's budget is split, in percent. The first part gets what the analyses leave."""
    later = {part: share for analysis in analyses_of(spec) for part, share in analysis.budget_shares().items()}
    first = "the scales and the clusters" if spec.finds_clusters else "the counts, means and spreads"
    return {first: 100 - sum(later.values())} | later


def budget_in_words(spec: JobSpec) -> str:
    *firsts, last = (f"{percent}% for {part}" for part, percent in budget_shares(spec).items())
    return f"The budget of epsilon {spec.epsilon:g} is split: {', '.join(firsts)}, and {last}."

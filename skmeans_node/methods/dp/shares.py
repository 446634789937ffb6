"""How a private job's budget is split among its parts. It follows from the options, so it is known beforehand."""

from skmeans_node.spec.job import JobSpec

CLUSTERS = "the scales and the clusters"
CHECKS = "checking that they are real"
MEANS = "the means and shares by cluster"
HISTOGRAMS = "the histograms and quartiles"
MOMENTS = "the counts, means and spreads"
CORRELATIONS = "the correlations"


def budget_shares(spec: JobSpec) -> dict[str, int]:
    """In percent. The first part gets what the others leave."""
    if spec.describe:
        return {MOMENTS: 38, HISTOGRAMS: 37, CORRELATIONS: 25}
    later = {MEANS: 20, HISTOGRAMS: 10} if spec.profile else {MEANS: 5, HISTOGRAMS: 4}
    if spec.k_max > 1:
        later = {CHECKS: 6} | later
    return {CLUSTERS: 100 - sum(later.values())} | later


def split_in_words(spec: JobSpec) -> str:
    *firsts, last = (f"{percent}% for {part}" for part, percent in budget_shares(spec).items())
    return f"The budget of epsilon {spec.epsilon:g} is split: {', '.join(firsts)}, and {last}."

"""What the checks of a model found, in words for the terminal and the report."""

import math
from bisect import bisect_right

from skmeans_node.report.figures import listed
from skmeans_node.spec.model import Model

NO_CLUSTERS = (
    "No clusters were found: the rows form one cloud, with no clear valley between its parts. k-means cuts any cloud "
    "into pieces, so take these as segments, and not as distinct groups."
)
_VERDICTS = {
    True: "Yes. The rows thin out clearly between at least two clusters. That does not show that k is right.",
    False: "None found. No clear valley lies between the clusters, whatever the other figures say.",
    None: "Unknown. The rows are too few, or the noise is too large, for a valley between clusters to show.",
}
# Hennig's own guide: at 0.5 or below a cluster has dissolved, 0.75 is stable, and 0.85 highly so.
_STABILITY_ENDS, _STABILITY_WORDS = (0.6, 0.75, 0.85), ("unstable", "doubtful", "stable", "highly stable")
_SITE_ENDS = (0.1, 0.3, 0.5)
_SITE_WORDS = (
    "the sites have much the same mix of clusters",
    "the sites' mixes differ somewhat",
    "the sites' mixes differ widely",
    "the clusters largely follow the sites, so check that the sites measure and recruit alike",
)
_MOST_CLUSTERS = 30


def finds_no_clusters(model: Model) -> bool:
    return model.validity is not None and model.validity.clustered is False


def stability_word(similarity: float) -> str:
    return _STABILITY_WORDS[bisect_right(_STABILITY_ENDS, round(similarity, 2))]


def findings(model: Model) -> dict[str, str]:
    """By heading. A figure that the job could not tell is left out."""
    if (validity := model.validity) is None:
        return {}
    found = {"Distinct groups": _VERDICTS[validity.clustered]}
    if validity.silhouette is not None:
        found["Silhouette"] = f"{validity.silhouette:z.2f}, with squared distances (1 is best)."
    if (cramers_v := validity.site_association) is not None:
        found["Clusters and sites"] = f"Cramér's V is {cramers_v:.2f}: {_site_words(model, cramers_v)}."
    return found


def stability_line(model: Model) -> str:
    if model.validity is None or model.validity.stability is None:
        return ""
    each = [f"cluster {at} {value:.2f} ({stability_word(value)})" for at, value in enumerate(model.validity.stability)]
    return f"Stability over {model.validity.resamples} resamples: {listed(each, _MOST_CLUSTERS)}."


def _site_words(model: Model, cramers_v: float) -> str:
    """Many small sites differ by chance alone, and the words are about what lies beyond that."""
    n_sites, k = model.n_sites_with_rows or len(model.sites), len(model.centers)
    by_chance = (max(n_sites, k) - 1) / model.n_rows
    words = _SITE_WORDS[bisect_right(_SITE_ENDS, math.sqrt(max(0.0, cramers_v**2 - by_chance)))]
    return words + f" (chance alone gives about {math.sqrt(by_chance):.2f})" * (by_chance >= _SITE_ENDS[0] ** 2)

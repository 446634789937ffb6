from skmeans_node.report.page import Context, Page
from skmeans_node.report.preparing import averages_remark
from skmeans_node.report.profile import NOISE_LEGEND, UNKNOWN

_MOST_CELLS = 4_000
_MOST_TRAITS = 150


def context(page: Page) -> Context:
    profile, n_clusters = page.profile, len(page.model.centers)
    traits = profile.most_telling(min(_MOST_TRAITS, _MOST_CELLS // n_clusters))
    return {
        "traits": traits,
        "n_traits": len(profile.traits),
        "clusters": range(n_clusters),
        "is_partial": profile.is_partial,
        # Without the sizes, an average of the centres is not that of their rows.
        "shows_overall": not (profile.is_partial and page.model.sizes is None),
        "noise_legend": NOISE_LEGEND if profile.shows_noise else "",
        "remark": averages_remark(page.model),
        "has_unknown": any(UNKNOWN in trait.values for trait in traits),
    }

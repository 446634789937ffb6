"""The "Table 1" of a paper."""

from skmeans_node.report.comparison import block_of, by_column
from skmeans_node.report.page import Context, Page
from skmeans_node.spec.model import SMALLEST_SHOWN

_MOST_COLUMNS = 40
_MOST_CELLS = 600  # clusters × columns
_MOST_CLUSTERS = 30
_MOST_LEVELS = 30


def context(page: Page) -> Context | None:
    if (profile := page.model.profile) is None:
        return None
    n_clusters = len(page.model.centers)
    clusters = [at for at in range(n_clusters) if at not in page.profile.blank][:_MOST_CLUSTERS]
    columns = by_column(page.profile, min(_MOST_COLUMNS, _MOST_CELLS // max(1, len(clusters))))
    n_figures = sum(len(own[:_MOST_LEVELS]) for own in columns)
    sizes = page.model.sizes
    shown = [[each.reordered(clusters) for each in own[:_MOST_LEVELS]] for own in columns]
    return {
        "clusters": clusters,
        "sizes": sizes and [*(sizes[at] for at in clusters), sum(sizes)],
        "blocks": [block_of(own, sizes and [sizes[at] for at in clusters]) for own in shown],
        "is_cut": n_figures < len(profile.figures) or n_clusters - len(page.profile.blank) > len(clusters),
        "has_tests": any(own[0].comparison for own in columns),
        "has_withheld": any(any(each.withheld) for own in shown for each in own),
        "has_noise": page.model.has_noise,
        "smallest_shown": SMALLEST_SHOWN,
        "has_profiled": not all(own[0].is_clustered for own in columns),
    }

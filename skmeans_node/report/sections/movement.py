from skmeans_node.report.movement import moves
from skmeans_node.report.page import Context, Page


def context(page: Page) -> Context | None:
    if (like := page.model.like) is None:
        return None
    found = moves(page.profile)
    return {
        "job": like.job,
        "moves": found,
        "sizes": page.model.sizes,
        "gone": sorted({cluster.number for cluster in like.clusters} - {move.was for move in found}),
    }

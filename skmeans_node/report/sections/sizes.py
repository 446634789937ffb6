from skmeans_node.report.description import descriptions
from skmeans_node.report.page import Context, Page
from skmeans_node.spec.model import SMALLEST_SHOWN


def context(page: Page) -> Context:
    profile = page.profile
    return {
        "descriptions": descriptions(profile),
        "sizes": page.model.sizes,
        "blank": profile.blank,
        "smallest_shown": SMALLEST_SHOWN,
        "is_partial": profile.is_partial,
        "noise": page.account.size_noise,
    }

from skmeans_node.report.description import contributions
from skmeans_node.report.page import Context, Page

_MOST_COLUMNS = 30


def context(page: Page) -> Context | None:
    found = contributions(page.profile)
    if len(found) < 2:
        return None
    return {
        "shown": found[:_MOST_COLUMNS],
        "others": found[_MOST_COLUMNS:],
        "has_sizes": page.model.sizes is not None,
        "has_noise": page.model.has_noise,
        "knows_variances": not page.profile.account.has_rough_means,
    }

from skmeans_node.methods.account import site_names
from skmeans_node.report.page import Context, Page
from skmeans_node.report.profile import headline


def context(page: Page) -> Context:
    model = page.model
    return {
        "private_because": page.private_because,
        "doubts": page.doubts,
        "headline": headline(page.profile),
        "facts": [f"Dataset {model.dataset}", site_names(model), page.account.setting],
        "notes": model.notes,
    }

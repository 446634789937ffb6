from skmeans_node.report.cautions import cautions
from skmeans_node.report.figures import listed
from skmeans_node.report.page import Context, Page
from skmeans_node.report.profile import Profile, headline

_MOST_SITES = 40


def context(page: Page) -> Context:
    model = page.model
    sites = [f"{site} ({name})" for site, name in page.file_names.items()] or model.sites
    return {
        "private_because": page.private_because,
        "doubts": page.doubts,
        "title": model.title,
        "purpose": model.purpose,
        "headline": headline(page.profile),
        "facts": [f"Dataset {model.dataset}", listed(sites, _MOST_SITES), page.account.setting],
        "cautions": cautions(Profile(model, page.account)),
        "notes": model.notes,
    }

from skmeans_node.report.page import Context, Page
from skmeans_node.report.validity import findings, stability_word


def context(page: Page) -> Context | None:
    if (validity := page.model.validity) is None:
        return None
    found, stability = findings(page.model), validity.stability or []
    return {
        "findings": found,
        "resamples": validity.resamples,
        "stability": [
            (at, value, stability_word(value)) for at, value in enumerate(stability) if at not in page.profile.blank
        ],
    }

"""A site's offer in words, for the terminal and the console."""

from skmeans_node.spec.views import ColumnOffer, SiteOffer


def offered_columns(offer: SiteOffer) -> str:
    if offer["dealer"]:
        return "none; it only deals"
    unlisted = "others that its steward does not list" if offer["columns"] else "not listed"
    return ", ".join([*map(_column, offer["columns"]), *[unlisted] * (not offer["is_complete"])])


def _column(column: ColumnOffer) -> str:
    detail = " / ".join(column["levels"] or ()) or column["unit"]
    return f"{column['name']} ({detail})" if detail and detail not in column["name"] else column["name"]

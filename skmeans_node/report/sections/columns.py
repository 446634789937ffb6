from skmeans_node.report.page import Context, Page
from skmeans_node.report.profile import gap_treatment, gaps


def context(page: Page) -> Context:
    model, found = page.model, gaps(page.profile)
    no_gaps = "None that show through the noise" if page.account.has_noise else "None"
    return {
        "facts": {
            "Used": ", ".join(column.name for column in model.inputs),
            "Missing cells": f"{found}. They were {gap_treatment(model)}." if found else no_gaps,
            **page.account.column_terms,
            **{f"Left out: {name}": reason[:1].upper() + reason[1:] for name, reason in model.left_out.items()},
        }
    }

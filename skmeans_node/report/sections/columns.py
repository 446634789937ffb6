from skmeans_node.report.page import Context, Page
from skmeans_node.report.preparing import preparation
from skmeans_node.report.profile import gap_treatment, gaps
from skmeans_node.spec.model import Input
from skmeans_node.tables.names import unit_in_header


def context(page: Page) -> Context:
    model, found = page.model, gaps(page.model)
    no_gaps = "None that show through the noise" if model.has_noise else "None"
    return {
        "facts": {
            "Used": ", ".join(f"{each.name} ({each.unit})" if _adds_unit(each) else each.name for each in model.inputs),
            **{f"About {column.name}": column.label for column in model.inputs if column.label},
            **({"Detection limits": limits} if (limits := _own_limits(page)) else {}),
            **preparation(model),
            "Missing cells": f"{found}. They were {gap_treatment(model)}." if found else no_gaps,
            **page.account.column_terms,
            **{f"Left out: {name}": reason[:1].upper() + reason[1:] for name, reason in model.left_out.items()},
        }
    }


def _adds_unit(column: Input) -> bool:
    return bool(column.unit) and not unit_in_header(column.name)


def _own_limits(page: Page) -> str:
    """An exact count at one site, so only for the copy that shows its rows."""
    columns = page.own_rows.columns if page.own_rows else ()
    counts = ", ".join(f"{column.name} {column.n_limits:,}" for column in columns if column.n_limits)
    return counts and f"Cells of your rows written with < or >, and counted as that limit: {counts}."

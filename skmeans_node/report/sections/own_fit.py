"""How one site's own rows fit the pooled model, in a private report."""

from skmeans_node.compute.labels import TableRows, label_rows
from skmeans_node.report.page import Context, Page
from skmeans_node.report.site_fit import SiteFit
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.names import column_key


def context(page: Page) -> Context | None:
    if page.own_rows is None:
        return None
    model, names = page.model, {column_key(column.name) for column in page.own_rows.columns}
    can_filter = all(column_key(condition.column) in names for condition in parse_where(model.where))
    fit = SiteFit.of(model, label_rows(TableRows(page.own_rows), model, where=model.where if can_filter else None))
    if not fit.n_rows:
        return None
    unknown = [None] * len(model.centers)
    pooled_shares = [size / sum(model.sizes) for size in model.sizes] if model.sizes else unknown
    radii = [radius if size else None for radius, size in zip(fit.radii, fit.sizes, strict=True)]
    return {
        "fit": fit,
        "where": model.where,
        "is_filtered": can_filter,
        "clusters": list(zip(fit.sizes, fit.shares, pooled_shares, radii, model.radii or unknown, strict=True)),
    }

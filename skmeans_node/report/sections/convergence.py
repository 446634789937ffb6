from skmeans_node.report.charts import line_chart
from skmeans_node.report.figures import counted, with_noise
from skmeans_node.report.page import Context, Page


def context(page: Page) -> Context:
    model, shows_spread = page.model, page.profile.shows_spread
    return {
        "converged": model.converged,
        "iterations": counted(model.n_iter, "iteration"),
        "n_rounds": model.n_rounds,
        "inertia": with_noise(model.inertia, model.inertia_noise) if shows_spread and model.inertia is not None else "",
        "history": line_chart(dict(enumerate(model.history, 1))) if shows_spread and model.history else None,
        "has_noise": page.account.has_noise,
    }

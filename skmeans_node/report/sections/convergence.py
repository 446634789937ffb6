from skmeans_node.report.charts import line_chart
from skmeans_node.report.figures import with_noise
from skmeans_node.report.page import Context, Page
from skmeans_node.report.profile import ending


def context(page: Page) -> Context:
    model = page.model
    return {
        "ending": ending(page.profile),
        "n_rounds": model.n_rounds,
        "inertia": "" if model.inertia is None else with_noise(model.inertia, model.inertia_noise),
        "history": line_chart(dict(enumerate(model.history, 1))) if model.history else None,
        "has_noise": model.has_noise,
    }

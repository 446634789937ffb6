from skmeans_node.report.charts import line_chart
from skmeans_node.report.choice import choice_remarks, choice_rule
from skmeans_node.report.figures import score, within_noise
from skmeans_node.report.page import Context, Page


def context(page: Page) -> Context | None:
    model = page.model
    if len(model.scores) < 2:
        return None
    scores = model.scores
    elbows = {each.k: each.elbow for each in scores if each.elbow is not None}
    has_silhouettes = any(each.silhouette is not None for each in scores)
    return {
        "has_silhouettes": has_silhouettes,
        "k": model.k,
        "ks": [each.k for each in model.scores],
        "recommended": model.recommended_k,
        "rule": choice_rule(model),
        "remarks": choice_remarks(model),
        "inertias": line_chart({each.k: each.inertia for each in scores}, model.k),
        "elbows": line_chart(elbows, model.k) if elbows else None,
        "scores": {
            each.k: (
                within_noise(each.inertia, model.inertia_noise),
                score(each.calinski_harabasz, 1),
                score(each.davies_bouldin, 2),
                *[score(each.silhouette, 2)] * has_silhouettes,
                score(each.elbow, 1),
            )
            for each in scores
        },
    }

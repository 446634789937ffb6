from skmeans_node.report.charts import line_chart
from skmeans_node.report.figures import score, within_noise
from skmeans_node.report.page import Context, Page


def context(page: Page) -> Context | None:
    model = page.model
    if len(model.scores) < 2:
        return None
    scores = [each for each in model.scores if each.k not in page.unscored_ks] * page.profile.shows_spread
    merits = {each.k: each.calinski_harabasz for each in scores if each.calinski_harabasz}
    has_silhouettes = any(each.silhouette is not None for each in scores)
    return {
        "has_silhouettes": has_silhouettes,
        "k": model.k,
        "ks": [each.k for each in model.scores],
        "recommended": model.recommended_k,
        "rule": page.account.choice_rule,
        "unscored": sorted(page.unscored_ks),
        "inertias": line_chart({each.k: each.inertia for each in scores}, model.k) if scores else None,
        "merits": line_chart(merits, model.k) if merits else None,
        "scores": {
            each.k: (
                within_noise(each.inertia, model.inertia_noise),
                score(each.calinski_harabasz, 1),
                score(each.davies_bouldin, 2),
                *[score(each.silhouette, 2)] * has_silhouettes,
            )
            for each in scores
        },
    }

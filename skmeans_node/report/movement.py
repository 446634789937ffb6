"""How each cluster has moved since the model that `--like` named."""

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.content.blocks import Section, TableBlock, TableLine, explanation
from skmeans_node.content.numbers import WITHHELD
from skmeans_node.content.view import ModelView
from skmeans_node.methods.numbering import as_features, earlier_centers

_MOST_CHANGES = 3
_NOTICEABLE = 0.1  # standard deviations


def movement_section(view: ModelView) -> Section:
    model, like = view.model, view.model.like
    if like is None or model.earlier_numbers is None:
        return Section("movement", "", [])
    pairs = zip(like.clusters, earlier_centers(model, like), strict=True)
    earlier, lines = {cluster.number: (cluster.size, center) for cluster, center in pairs}, []
    for cluster, was in enumerate(model.earlier_numbers):
        size_before, move = None, [WITHHELD, ""]
        if was is not None and cluster not in view.blank:
            size_before, move = earlier[was][0], _move(view, cluster, earlier[was][1])
        size = model.sizes[cluster] if model.sizes and cluster not in view.blank else None
        sizes = (f"{each:,}" if each else WITHHELD for each in (size_before, size))
        cells = ["new" if was is None else str(was), *sizes, *move]
        lines.append(TableLine(model.cluster_title(cluster, "Cluster"), cells))
    gone = [str(number) for number in sorted(earlier.keys() - set(model.earlier_numbers))]
    about = explanation(
        f"The clusters are numbered after those of {f'job {like.job}' if like.job else 'an earlier model'}, each "
        "paired with the one that it is most like. The distance is measured as the job measures it: in standard "
        "deviations, unless the columns kept their own units.",
        f"No cluster now matches the earlier cluster{'s' if gone[1:] else ''} {', '.join(gone)}." if gone else "",
    )
    table = TableBlock(["was", "rows then", "rows now", "moved by", "largest changes"], lines, ends_in_text=True)
    return Section("movement", "How the clusters moved", [about, table])


def _move(view: ModelView, cluster: int, before: Floats) -> list[str]:
    """Its distance in the scaled space, and its largest changes."""
    model = view.model
    steps = np.nan_to_num(view.features[cluster] - as_features(model, before))
    strengths = np.abs(steps) / np.where(np.array(model.std) > 0, model.std, np.inf)
    changes: dict[str, str] = {}
    for at in np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths >= _NOTICEABLE)].tolist():
        trait = view.traits[at]
        changes.setdefault(trait.column, f"{trait.name} from {trait.shown(before[at])} to {trait.values[cluster]}")
    largest = "; ".join(list(changes.values())[:_MOST_CHANGES])
    return [f"{np.linalg.norm(steps / model.scale):,.2f}", largest or "no noticeable change"]

"""What a page that leaves the site may show.

A cluster of very few rows is left blank. Its rows would follow by subtraction from a count or a mean over all rows,
so overall figures then cover the other clusters only. Without noise, a spread or an inertia would give them back too.
The same holds for one cell that the profile withholds, and the column that it lies in.
"""

from collections.abc import Collection, Iterable
from itertools import zip_longest

from skmeans_node.methods.account import Account
from skmeans_node.report.profile import Profile
from skmeans_node.spec.model import SMALLEST_SHOWN, Model
from skmeans_node.spec.profile import Figures


def shareable(model: Model, account: Account) -> Profile:
    blank = frozenset(at for at, size in enumerate(model.sizes or ()) if size < SMALLEST_SHOWN)
    # Without noise, a cluster that the model lacks was empty.
    lacks_rows = account.has_noise and len(model.centers) < model.k
    hides_rows = _has_tiny_cluster(model)
    shows_deviations, veiled = account.has_noise or not hides_rows, _veiled(model, blank)
    shows_spread = shows_deviations and (account.has_noise or not veiled)
    return Profile(model, account, blank, hides_rows or lacks_rows, shows_spread, shows_deviations, veiled)


def _veiled(model: Model, blank: Collection[int] = ()) -> dict[int, Figures]:
    """By their place in the model: all features of a column in which the profile withholds a shown cluster's figure."""
    if model.profile is None or not model.profile.hides_small_cells:
        return {}
    clustered = [each for each in model.profile.figures if each.is_clustered]
    lacking = (each for each in clustered if None in each.mean)
    names = {each.column for each in lacking if any(own and at not in blank for at, own in enumerate(each.withheld))}
    by_name = {(each.column, each.level): each for each in clustered if each.column in names}
    keys = [
        (column.name, level) for column in model.inputs for _, level in zip_longest(column.feature_names, column.levels)
    ]
    return {at: by_name[key] for at, key in enumerate(keys) if key in by_name}


def private_because(model: Model, account: Account) -> str | None:
    """Where no blanking can keep a row off the page."""
    if account.has_noise:
        return None
    if model.sizes is None:
        return "no noise was added and the sizes are hidden, so a centre may be that of a single row"
    if model.recommended_k not in (None, model.k):
        return "no noise was added, so comparing this page with the recommended model's could give a row away"
    if model.like is not None:
        return "no noise was added, so a cluster's change since the earlier model could be that of a single row"
    if model.fill == "mean" and any(model.imputed) and _has_tiny_cluster(model):
        return "missing cells were filled with a mean that includes the rows of a blank cluster"
    if model.fill == "mean" and any(model.imputed) and _veiled(model):
        return "missing cells were filled with a mean that includes withheld values"
    return None


def unsafe_scores(models: Iterable[Model], account: Account) -> set[int]:
    """Without noise, the fall in inertia at a k that sets a row apart is that row's squared distance."""
    return set() if account.has_noise else {model.k for model in models if _has_tiny_cluster(model)}


def _has_tiny_cluster(model: Model) -> bool:
    return any(0 < size < SMALLEST_SHOWN for size in model.sizes or ())

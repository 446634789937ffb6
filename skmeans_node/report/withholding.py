"""What a page shows as a dash, and when it must stay at the site.

A cluster of very few rows is left blank, and so is a cell that the profile withholds. Without noise that protects
nobody, since the other figures give them back. So all that such a job writes needs a disclosure check.
"""

from collections.abc import Collection
from itertools import zip_longest

from skmeans_node.methods.disclosure import Disclosure
from skmeans_node.report.profile import Profile
from skmeans_node.spec.model import DISCLOSURE_CHECK, SMALLEST_SHOWN, Model
from skmeans_node.spec.profile import Figures


def shareable(model: Model, account: Disclosure) -> Profile:
    blank = frozenset(at for at, size in enumerate(model.sizes or ()) if size < SMALLEST_SHOWN)
    # Without noise, a cluster that the model lacks was empty.
    lacks_rows = model.has_noise and len(model.centers) < model.k
    return Profile(model, account, blank, lacks_rows, _partly_withheld(model, blank))


def _partly_withheld(model: Model, blank: Collection[int]) -> dict[int, Figures]:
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


def private_because(model: Model) -> str | None:
    """Of all the files of its job."""
    return None if model.has_noise else DISCLOSURE_CHECK

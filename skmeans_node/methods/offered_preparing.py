"""A job's --where, --transform and --weight, tried on the sites' offers by the code that will apply them."""

from skmeans_node.features.agreement import prepared
from skmeans_node.features.columns import Layout
from skmeans_node.features.where import condition_test
from skmeans_node.methods.offers import Offers, default_columns, key_of
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.transform import parse_transform, parse_weight
from skmeans_node.spec.where import parse_where


def check_preparing(spec: JobSpec, offers: Offers) -> None:
    """What only an unread table can tell is taken to be in order."""
    for condition in parse_where(spec.where):
        for site, offer in offers.items():
            if (column := offer.column(condition.column)) is None:
                raise JobError(f"--where names '{condition.column}', which {site} does not offer")
            if column.levels is not None:
                condition_test(condition, Input(name=column.name, levels=column.levels))

    named = [name for name, _ in (*map(parse_transform, spec.transform), *map(parse_weight, spec.weight))]
    may_have_more = not (spec.columns or all(offer.is_complete for offer in offers.values()))
    clustered = set(map(key_of, spec.columns or default_columns(offers)))
    inputs = []
    for name in named:
        columns = list(filter(None, (offer.column(name) for offer in offers.values())))
        if columns and (may_have_more or key_of(name) in clustered):
            inputs.append(Input(name=name, levels=next((each.levels for each in columns if each.levels), [])))
    prepared(Layout(inputs), spec)

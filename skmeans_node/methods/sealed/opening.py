"""The opening of a sealed job: roles, columns, consent and the shapes. Nothing here comes from a cell.

A site checks the roles and charges its allowance before it says how many rows it has. No site goes on until
all have done so.
"""

from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout, Offer
from skmeans_node.methods.checks import check_k
from skmeans_node.methods.sealed.host import SealedHost
from skmeans_node.methods.sealed.matching import checked_ids
from skmeans_node.methods.sealed.offers import Statement, joint_layout, own_offer
from skmeans_node.mpc.roles import Roles
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message, digest, encode


class RowCounts(Message):
    counts: list[Annotated[int, Field(ge=0)]]


@dataclass(frozen=True)
class Terms:
    roles: Roles
    layout: Layout
    init: Floats | None
    offers: dict[int, Offer]  # by data site
    counts: dict[int, int]
    question: bytes  # equal for jobs that ask the same of the same data at all sites
    labels_refused_by: list[str]
    ids: pa.Array | None  # this site's, if rows are matched


async def agree_terms(party: Party, host: SealedHost) -> Terms:
    spec, names, table = party.spec, party.cohort.names, host.table
    offer = ids = None
    if table is not None:
        offer = own_offer(spec, host.columns, host.columns_are_declared, host.n_rows)
        if spec.split != "rows":
            ids = await host.compute(lambda: checked_ids(table))
    data_digest = b"" if table is None else table.digest
    version = digest("version", host.noise_secret, spec.request_digest, data_digest, host.fences_extremes)
    statements = await party.meet(Statement(offer=offer, version=version, allows_labels=host.allows_joint_labels))

    offers = {site: statement.offer for site, statement in enumerate(statements) if statement.offer is not None}
    roles, data_sites = Roles.of(party.position, names, list(offers), spec.roles), [names[site] for site in offers]
    host.accept_roles([names[site] for site in roles.holders], names[roles.dealer], data_sites)
    layout = joint_layout(spec, list(offers.values()), data_sites, host.columns)
    _check_width(spec, len(layout.keys))
    init = None if spec.init is None else layout.align(spec.init)
    question = digest("sealed", spec.request_digest, *names, *map(encode, statements))
    if table is not None:
        host.journal.admit(0, question)

    of_all = await _row_counts(party, host.n_rows)
    counts = {site: of_all[site] for site in offers}
    _check_size(sum(counts.values()) if spec.split == "rows" else max(counts.values()), len(layout.keys))
    refusing = [names[site] for site in offers if spec.split != "rows" and not statements[site].allows_labels]
    return Terms(roles, layout, init, offers, counts, question, refusing, ids)


async def _row_counts(party: Party, own: int) -> list[int]:
    if party.is_p1:
        counts = [own] + [count for site in party.others for count in (await party.receive(site, RowCounts)).counts]
        party.broadcast(RowCounts(counts=counts))
    else:
        party.send(party.cohort.coordinator, RowCounts(counts=[own]))
        counts = (await party.receive(party.cohort.coordinator, RowCounts)).counts
    if len(counts) != party.n_sites or counts[party.position] != own:
        raise ProtocolError("the sites' numbers of rows were changed on their way")
    return counts


def check_rows(spec: JobSpec, n_rows: int, n_features: int) -> None:
    """Of the joint table."""
    _check_size(n_rows, n_features)
    check_k(spec, n_rows, 5 if spec.privacy == "blurred" else 1)


def _check_size(n_rows: int, n_features: int) -> None:
    if n_rows > limits.MAX_SEALED_ROWS or n_rows * n_features > limits.MAX_SEALED_CELLS:
        raise JobError(
            f"sealed mode takes up to {limits.MAX_SEALED_ROWS:,} rows and {limits.MAX_SEALED_CELLS:,} cells, and "
            f"this job has {n_rows:,} rows of {n_features:,} columns; use fewer rows or columns"
        )


def _check_width(spec: JobSpec, n_features: int) -> None:
    if n_features > limits.MAX_SEALED_FEATURES:
        raise JobError(
            f"sealed mode takes up to {limits.MAX_SEALED_FEATURES:,} columns and levels, and this job has "
            f"{n_features:,}; choose some with --columns"
        )
    if (n_values := spec.n_starts * spec.k_max * n_features) > limits.MAX_ROUND_VALUES:
        raise JobError(
            f"starts × clusters × columns comes to {n_values:,}, and the limit is {limits.MAX_ROUND_VALUES:,}; "
            "lower --starts or k, or choose fewer columns"
        )

"""The opening of a sealed job: roles, columns, consent, the shapes and the traffic. Nothing here comes from a cell.

A site checks the roles and charges its allowance before it says how many rows it has. No site goes on until
all have done so.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from skmeans_node.arrays import Floats, Ints
from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.features.agreement import Offer, prepared
from skmeans_node.features.columns import Layout
from skmeans_node.methods.checks import check_size
from skmeans_node.methods.sealed.host import SealedHost
from skmeans_node.methods.sealed.joint import Block, Joint
from skmeans_node.methods.sealed.matching import UNMATCHED, checked_ids, match
from skmeans_node.methods.sealed.offers import Statement, agreed_collection, collection_offer, joint_layout, own_offer
from skmeans_node.methods.sealed.traffic import Shapes, in_words
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream
from skmeans_node.mpc.streams import Streams
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message, digest, encode

_BEFORE_THE_ROUNDS = -1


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
    collection: FrozenSet | None


async def agree_terms(party: Party, host: SealedHost) -> Terms:
    spec, names, table = party.spec, party.cohort.names, host.table
    offer = ids = None
    if table is not None:
        offer = own_offer(spec, host)
        if spec.split != "rows":
            ids = await host.compute(lambda: checked_ids(table))
    data_digest = b"" if table is None else table.digest
    version = digest("version", host.noise_secret, spec.request_digest, data_digest, host.fences_extremes)
    own = Statement(offer=offer, version=version, allows_labels=host.allows_joint_labels, collection=host.collection)
    statements = await party.meet(own)

    offers = {site: statement.offer for site, statement in enumerate(statements) if statement.offer is not None}
    collection, data_sites = agreed_collection(statements, names), [names[site] for site in offers]
    roles = Roles.of(party.position, names, list(offers), spec.roles, collection.terms.holders if collection else ())
    host.accept_roles(
        [names[site] for site in roles.holders], None if roles.dealer is None else names[roles.dealer], data_sites
    )
    contributed = {"the collection": collection_offer(spec, collection)} if collection else {}
    layout = prepared(joint_layout(spec, [*contributed.values(), *offers.values()], [*contributed, *data_sites]), spec)
    _check_width(spec, len(layout.keys))
    init = None if spec.init is None else layout.align(spec.init)
    question = digest("sealed", spec.request_digest, *names, *map(encode, statements))
    host.journal.admit(_BEFORE_THE_ROUNDS, question)

    of_all = await _row_counts(party, host.n_rows)
    counts = {site: of_all[site] for site in offers}
    n_contributed = collection.n_rows if collection else 0
    _check_size(
        sum(counts.values()) + n_contributed if spec.split == "rows" else max(counts.values()), len(layout.keys)
    )
    refusing = [names[site] for site in offers if spec.split != "rows" and not statements[site].allows_labels]
    return Terms(roles, layout, init, offers, counts, question, refusing, ids, collection)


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


async def place_rows(
    party: Party, host: SealedHost, terms: Terms, streams: Streams, shuffle_key: bytes
) -> tuple[int, dict[int, Block], Ints]:
    """The joint table's number of rows, each data site's block, and where in its block each of this site's rows is."""
    spec, roles, counts, layout = party.spec, terms.roles, terms.counts, terms.layout
    if spec.split == "rows":
        ends = list(accumulate(counts.values()))
        n_rows, places = sum(counts.values()), np.arange(host.n_rows)
        spans = [slice(end - count, end) for end, count in zip(ends, counts.values(), strict=True)]
    else:
        host.report("matching", 0)
        secrets = party.random_bytes(64), KeyStream(shuffle_key)
        n_rows, places = await streams.run(lambda: match(roles, streams, spec.split, counts, terms.ids, *secrets))
        host.audit("matched", rows=n_rows, own_rows=int((places != UNMATCHED).sum()))
        spans = [slice(0, n_rows)] * len(counts)
    _check_size(n_rows, len(layout.keys))
    if n_unmatched := int((places == UNMATCHED).sum()):
        host.warn(f"{n_unmatched:,} of its {len(places):,} rows took no part: some other site lacks their ids")
    blocks = {site: Block(span, offer) for span, (site, offer) in zip(spans, terms.offers.items(), strict=True)}
    return n_rows, blocks, places


def accept_traffic(spec: JobSpec, host: SealedHost, joint: Joint, layout: Layout, n_gapped: int) -> None:
    """Once all shapes are known, and before the costly part."""
    if joint.roles.dealer is None and joint.roles.holds:
        holdings, d = joint.holdings(layout), len(layout.keys)
        n_held = float(holdings.lines.sum(axis=1) @ holdings.items.sum(axis=1))
        n_contributed = joint.contributors.rows if joint.contributors else 0
        n_bytes = Shapes(joint.n_rows, d, n_gapped, n_held / (joint.n_rows * d), n_contributed).expected_bytes(spec)
        host.accept_traffic(n_bytes, f"With no dealer, this job sends {in_words(n_bytes)}.")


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
    check_size(spec, n_features)

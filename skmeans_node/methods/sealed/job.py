"""A sealed job at one site, from the agreed terms to its labels.

Two things are opened: the columns' pooled moments, and the final centres. Nothing is stored on the way, so
an interrupted job starts again with fresh shares. Noise and shuffles are keyed by the question, so that
neither a restart nor a repeat shows a second answer to it.
"""

from functools import partial
from itertools import accumulate

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.fit import Outcome
from skmeans_node.methods.ring.pi_sum import pi_sum
from skmeans_node.methods.sealed import release
from skmeans_node.methods.sealed.cells import OwnCells
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.host import SealedHost
from skmeans_node.methods.sealed.joint import Block, Joint
from skmeans_node.methods.sealed.lloyd import lloyd, mask_rows
from skmeans_node.methods.sealed.matching import UNMATCHED, match
from skmeans_node.methods.sealed.offers import part_of
from skmeans_node.methods.sealed.opening import Terms, agree_terms, check_rows
from skmeans_node.methods.sealed.publish import Effort, make_model, published
from skmeans_node.methods.sealed.start import find_start
from skmeans_node.mpc.correlations import Correlations
from skmeans_node.mpc.engine import Engine, Masked
from skmeans_node.mpc.shares import KeyStream, Shares
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.mpc.streams import Streams
from skmeans_node.privacy.frame import Frame, SiteMoments, read_moments
from skmeans_node.rounds.masks import masked
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Seconds
from skmeans_node.spec.wire import digest


async def sealed_k_means(party: Party, host: SealedHost, load_seconds: float) -> Outcome:
    began = host.now_seconds()
    terms = await agree_terms(party, host)
    job, streams = _Job(party, host, terms), Streams(party, host.compute)

    joint, places = await job.join(streams)
    grid = FixedPoint.of(await job.standardise(joint), terms.init)
    chunks, start = await streams.run(lambda: job.start(joint, grid))
    started = host.now_seconds()
    entries = await streams.run(lambda: job.cluster(joint, grid, chunks, start))
    centers, sizes = published(party.spec, entries)
    host.audit("opened", centers=len(centers), sizes=sizes is not None, labels=not terms.labels_refused_by)

    seconds = Seconds(load=load_seconds, init=started - began, lloyd=host.now_seconds() - started)
    effort = await job.first_holders(Effort(seconds=seconds, n_rounds=joint.engine.n_rounds))
    models = [make_model(party, terms, grid, entries, effort)]

    host.report("labels", 0)
    if party.spec.split == "rows" and joint.cells is not None:
        partition = host.open(grid.frame.layout.features_in(host.columns))
        await host.compute(lambda: partition.prepare(grid.frame.grid, None))
        return Outcome(models, job.context, lambda: partition.label(grid.values(centers)))
    if party.spec.split != "rows" and not terms.labels_refused_by:
        # Copies fill the places of withheld clusters. They lose every tie, and keep the traffic the same.
        padded = np.resize(centers, (party.spec.k_max, centers.shape[1]))
        labels = await streams.run(lambda: joint.labels(chunks, padded))
        if labels is not None:
            own = np.where(places == UNMATCHED, UNMATCHED, labels[places]).astype(np.int32)
            return Outcome(models, job.context, None, joint_labels=own)
    return Outcome(models, job.context, None)


class _Job:
    def __init__(self, party: Party, host: SealedHost, terms: Terms) -> None:
        self._party = party
        self._host = host
        self._terms = terms
        self._spec = party.spec
        self._roles = terms.roles
        self.context = terms.question  # and, once they are open, the pooled moments

    def _own_key(self, purpose: str) -> bytes:
        return digest("sealed", purpose, self._host.noise_secret, self.context)

    async def join(self, streams: Streams) -> tuple[Joint, Ints]:
        """The joint table's shape, and where in its block each of this site's rows is."""
        party, host, terms, roles, split = self._party, self._host, self._terms, self._roles, self._spec.split
        if split == "rows":
            ends = list(accumulate(terms.counts.values()))
            n_rows, places = ends[-1], np.arange(host.n_rows)
            spans = [slice(end - count, end) for end, count in zip(ends, terms.counts.values(), strict=True)]
        else:
            host.report("matching", 0)
            secrets = party.random_bytes(64), KeyStream(self._own_key("shuffles"))
            n_rows, places = await streams.run(lambda: match(roles, streams, split, terms.counts, terms.ids, *secrets))
            host.audit("matched", rows=n_rows, own_rows=int((places != UNMATCHED).sum()))
            spans = [slice(0, n_rows)] * len(terms.counts)
        check_rows(self._spec, n_rows, len(terms.layout.keys))
        if n_unmatched := int((places == UNMATCHED).sum()):
            host.warn(f"{n_unmatched:,} of its {len(places):,} rows took no part: some other site lacks their ids")

        blocks = {site: Block(span, offer) for span, (site, offer) in zip(spans, terms.offers.items(), strict=True)}
        cells = None
        if (table := host.table) is not None:
            own = blocks[roles.position]
            part, n_own = part_of(terms.layout, own.offer), own.rows.stop - own.rows.start
            cells = await host.compute(lambda: OwnCells(table, part, places, n_own))
        engine = Engine(roles, streams, Correlations(roles, streams, party.key_with))
        joint = Joint(roles, engine, Sharing(roles, streams, party.key_with), n_rows, blocks, cells)
        if split != "rows":
            await streams.run(lambda: joint.require_single_claims(terms.layout, party.cohort.names))
        return joint, places

    async def standardise(self, joint: Joint) -> Frame:
        """The ring's first Π-sum: only the pooled count, mean and variance of each column are opened."""
        party, host, spec, layout, context = self._party, self._host, self._spec, self._terms.layout, self.context
        host.report("moments", 0)
        nothing = [0] * len(layout.keys)
        own = SiteMoments(0, nothing, nothing, nothing)
        if (cells := joint.cells) is not None:
            secret = host.noise_secret if spec.privacy == "blurred" else None
            own = await host.compute(lambda: cells.moments(layout, secret, host.fences_extremes))
            for warning in cells.warnings:
                host.warn(warning)
        total = await pi_sum(party, await host.compute(lambda: masked(party, own.vector(), context)), context)
        if total is None:
            opened = await party.receive_bytes(party.cohort.coordinator)
        else:
            opened = read_moments(total)[1:].astype("<f8").tobytes()
            for site in party.others:
                party.send_bytes(site, opened)
        if len(opened) % 8:
            raise ProtocolError("the totals cannot be true: they are cut short")

        # Other moments mean other data, whatever the sites stated: that takes new noise, and is charged.
        self.context = digest(context, joint.n_rows, opened)
        if cells is not None:
            host.journal.admit(1, self.context)

        frame = Frame.of(layout, np.append(joint.n_rows, np.frombuffer(opened, "<f8")), spec.scale)
        frame.require_named_columns(layout, spec)
        return frame

    async def start(self, joint: Joint, grid: FixedPoint) -> tuple[list[Masked], Shares | None]:
        """The masked table and the first centres (k, 1, d), at the sites with a role."""
        spec, engine, init = self._spec, joint.engine, self._terms.init
        self._host.report("sharing", 0)
        given = None if init is None else grid.centers_to_steps(init)
        table = await joint.table(grid)
        if not self._roles.has_role:
            self._host.report("sealed", 0)
            return [], None
        chunks = await mask_rows(engine, table, spec.k_max)
        if given is not None:
            return chunks, engine.constant(given[:, None])
        report = partial(self._host.report, "init")
        return chunks, await find_start(engine, table, spec.k_max, spec.n_starts, spec.seed, grid.value_bits, report)

    async def cluster(self, joint: Joint, grid: FixedPoint, chunks: list[Masked], start: Shares | None) -> Ints:
        """(k, d + 2), opened: each centre in steps, its size if the job asks, and whether it is published."""
        spec, engine = self._spec, joint.engine
        noise = None
        if spec.privacy == "blurred":
            frame, secret = grid.frame, self._host.noise_secret
            versions = zip(frame.layout.keys, frame.grid.mean.tolist(), frame.variance.tolist(), strict=True)
            lasting = [digest("sealed", "lasting", secret, key, mean.hex(), var.hex()) for key, mean, var in versions]
            noise = release.Noise(self._own_key("noise"), lasting, grid.std, await joint.half_gaps(grid))
        entries = np.zeros((spec.k_max, len(grid.sizes) + 2), np.uint64)
        if start is not None:
            report = partial(self._host.report, "lloyd")
            clusters = await lloyd(engine, chunks, start, grid.value_bits, spec.max_iter, report)
            if noise is None:
                entries = await release.exact(engine, clusters, with_empty=spec.init is not None)
            else:
                entries = await release.blurred(engine, chunks, clusters, noise, grid.value_bits)
            if not spec.sizes:
                entries[:, -2] = 0
            if spec.init is None:
                entries = await release.in_neutral_order(engine, entries)
        return await joint.sharing.publish(entries)

    async def first_holders(self, own: Effort) -> Effort:
        if not self._roles.is_first:
            return await self._party.receive(self._roles.holders[0], Effort)
        self._party.broadcast(own)
        return own

"""One try at a job, with fresh keys, at one site: run its method, store the result, and sign it.

A site stores the models and its labels before it signs them. So once P1 holds every signature, every
site holds the whole result, whatever happens next.
"""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

from skmeans_node.crypto.roster import Cohort
from skmeans_node.methods import signing
from skmeans_node.methods.numbering import as_asked
from skmeans_node.methods.registry import method_of
from skmeans_node.net.mesh import Network
from skmeans_node.node.jobs.host import SiteHost
from skmeans_node.node.jobs.preparation import ReadyDataset
from skmeans_node.node.jobs.progress import Progress
from skmeans_node.node.peers.messages import Begin, Envelope
from skmeans_node.node.site import Site
from skmeans_node.node.store.labels import checksum_labels, write_joint_labels, write_labels
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import encode

_MAX_WAITING_BYTES = 3 * limits.MAX_FRAME_BYTES
_BYTES_PER_MESSAGE = 256  # so that a flood of empty messages counts too
_ENVELOPE_BYTES = 256
_END_BYTES = 16 * 2**10  # for the end's audit entry and record, beside the signatures and the models' hashes


class AttemptPost:
    """One attempt's mail: a mailbox for each sender, and a route to each site.

    A route, direct or through P1, is fixed at its first use, so messages between two sites stay in order.
    """

    def __init__(self, network: Network, cohort: Cohort, name: str, job_id: str, attempt_id: bytes) -> None:
        self._network = network
        self._cohort = cohort
        self._position = cohort.positions[name]
        self._job_id = job_id
        self._attempt_id = attempt_id
        self._next_hops: dict[int, str] = {}
        self._mailboxes: defaultdict[int, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)
        self._waiting_bytes: Counter[int] = Counter()
        self.bytes_sent = 0
        self.n_messages = 0

    def send(self, to: int, data: bytes) -> None:
        if len(data) + _ENVELOPE_BYTES > limits.MAX_FRAME_BYTES:
            raise ProtocolError(f"a message would be over the limit of {limits.MAX_FRAME_BYTES:,} bytes")
        if to not in self._next_hops:
            peer = self._cohort.names[to]
            self._next_hops[to] = peer if self._network.roster_of(peer) is not None else self._cohort.coordinator_name
        envelope = Envelope(job=self._job_id, attempt=self._attempt_id, sender=self._position, to=to, data=data)
        self._network.send(self._next_hops[to], encode(envelope))
        self.bytes_sent += len(data)
        self.n_messages += 1

    async def receive(self, sender: int) -> bytes:
        data = await self._mailboxes[sender].get()
        self._waiting_bytes[sender] -= len(data) + _BYTES_PER_MESSAGE
        return data

    def deliver(self, sender: int, data: bytes) -> None:
        self._waiting_bytes[sender] += len(data) + _BYTES_PER_MESSAGE
        if self._waiting_bytes[sender] > _MAX_WAITING_BYTES:
            raise ProtocolError(f"{self._cohort.names[sender]} sends more than the protocol has use for")
        self._mailboxes[sender].put_nowait(data)


@dataclass
class Attempt:
    site: Site
    cohort: Cohort
    progress: Progress
    prepared: ReadyDataset
    host: SiteHost
    begin: Begin

    def __post_init__(self) -> None:
        self.id = self.begin.attempt
        self.post = AttemptPost(self.site.network, self.cohort, self.site.name, self.begin.job, self.id)

    async def run(self) -> Attestation | None:
        """At P1, it gives every site's signature."""
        site, progress, host, rows = self.site, self.progress, self.host, self.prepared.rows
        party = Party(
            site.name, site.identity, self.cohort, progress.record.signed, self.post, site.machine.random_bytes
        )
        method = method_of(party.spec)
        self.prepared.claim.require_hold(self.begin.only_repeating)
        parts = self.begin.only_dealing, self.begin.holders
        method.check_roles(party.spec, self.prepared.dataset, site.name, self.cohort.names, *parts)
        progress.report("keys", 0)
        arrived = host.now_seconds() - host.load_seconds
        outcome = await method.run(party, host)
        outcome = await host.compute(partial(as_asked, outcome, party.spec))

        progress.report("labels", progress.round_index)
        labels_file = site.store.labels_file(party.job.id)
        if (labels := outcome.labels) is not None:
            found = labels if host.n_rows else lambda: None  # rows that were too few to take part are labelled afresh
            await host.compute(lambda: write_labels(labels_file, rows, outcome.models[0], found()))
        elif (joint_labels := outcome.joint_labels) is not None:
            await host.compute(lambda: write_joint_labels(labels_file, rows, joint_labels))
        attestation = await host.compute(lambda: signing.unsigned(party, outcome))
        checksum = await host.compute(lambda: checksum_labels(labels_file)) if labels_file.exists() else None
        with site.store.transaction():
            site.store.save_models(party.job.id, outcome.models)
            self.prepared.claim.answered_in_full()
            site.store.keep_room(party.job.id, _END_BYTES + 512 * (party.n_sites + len(outcome.models)))
            progress.update(staged=attestation, labels_checksum=checksum)
        signed = await signing.sign(party, attestation)
        if signed is None or not outcome.models[0].seconds.lloyd:  # a method that hides its time hides this too
            return signed
        return signed.model_copy(update={"seconds": host.now_seconds() - arrived})

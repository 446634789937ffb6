"""One try at a job, with fresh keys, at one site: run its method, store the result, and sign it.

A site stores the models and its labels before it signs them. So once P1 holds every signature, every
site holds the whole result, whatever happens next.
"""

from dataclasses import dataclass
from functools import partial

from skmeans_node.methods import signing
from skmeans_node.methods.numbering import as_asked
from skmeans_node.methods.registry import method_of
from skmeans_node.node.host import SiteHost
from skmeans_node.node.jobs.preparation import ReadyDataset
from skmeans_node.node.labels import checksum_labels, write_joint_labels, write_labels
from skmeans_node.node.messages import Begin
from skmeans_node.node.post import AttemptPost
from skmeans_node.node.progress import Progress
from skmeans_node.node.site import Site
from skmeans_node.rounds.cohort import Cohort
from skmeans_node.rounds.party import Party
from skmeans_node.spec.model import Attestation

_END_BYTES = 16 * 2**10  # for the end's audit entry and record, beside the signatures and the models' hashes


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

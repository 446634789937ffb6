"""The end of a job: every site signs the same models and transcript hash, and P1 collects the signatures."""

from skmeans_node.crypto.signed import verify_attestation
from skmeans_node.methods.driver import Outcome
from skmeans_node.rounds.party import Party
from skmeans_node.spec.model import Attestation, model_digest
from skmeans_node.spec.wire import Message


class Signature(Message):
    signature: bytes


def unsigned(party: Party, outcome: Outcome) -> Attestation:
    digests = [model_digest(model.model_dump()) for model in outcome.models]
    return Attestation(job=party.job.id, transcript=outcome.transcript_digest.hex(), models=digests)


async def sign(party: Party, attestation: Attestation) -> Attestation | None:
    """P1 gets the attestation with every signature; the others get None."""
    own = Signature(signature=party.identity.sign("result", attestation.content))
    if not party.is_p1:
        party.send(party.cohort.coordinator, own)
        return None
    of_all = [own] + [await party.receive(site, Signature) for site in party.others]
    signed = attestation.model_copy(update={"signatures": [each.signature.hex() for each in of_all]})
    verify_attestation(signed, party.cohort.sites)
    return signed

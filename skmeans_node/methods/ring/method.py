"""sk-means on the ring, with exact or blurred totals."""

from collections.abc import Sequence

from skmeans_node.content.view import Disclosure
from skmeans_node.crypto.signed import JobBody
from skmeans_node.methods.disclosure import PI_SUM, revealed_by_totals
from skmeans_node.methods.driver import Outcome, run_job
from skmeans_node.methods.method import Circumstances, Method, require_unexposed
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy

_PROTECTION = {
    "blurred": (
        "Each site adds noise to the clusters' sums, as large as two of its rows or, for a large one, its sampling "
        "error, to hide single rows from a site that compares rounds or jobs. The sites also count, with noise, the "
        "rows far out in each column, so that a value beyond nearly all of them can be capped. This is a safeguard, "
        "not a formal guarantee: it does not stand up to someone who already knows almost every row, and many jobs "
        "together can show a few rows of small clusters."
    ),
    "exact": (
        "None: no noise is added, which every site's steward must allow. When a single row changes cluster between "
        "two rounds, any site can work that row out from the totals, though not whose it is. A tiny cluster's centre "
        "shows its rows, and all results need a disclosure check before they leave a site."
    ),
}


class RingMethod(Method):
    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.ring.skmeans import RingFitting

        return await run_job(RingFitting(party, host))

    def check(self, job: JobBody, policy: Policy, circumstances: Circumstances) -> None:
        super().check(job, policy, circumstances)
        require_unexposed(policy, circumstances)

    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        return revealed_by_totals(spec, sites, of_analyses, _PROTECTION[spec.privacy])

    def disclosure(self, model: Model) -> Disclosure:
        if not model.has_noise:
            return Disclosure(
                setting="privacy exact", procedure=f"{PI_SUM} No noise was added.", counts_rows_exactly=True
            )
        return Disclosure(
            setting="privacy blurred",
            procedure=(
                f"{PI_SUM} Each site added a little noise to its totals, isolated extreme values could be capped, and "
                f"very small clusters were {'withheld' if model.applied else 'not allowed'}. These are safeguards, not "
                "a formal guarantee of privacy."
            ),
            counts_rows_exactly=False,
            size_noise="Counts include a little noise.",
        )

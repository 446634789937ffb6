"""k-means on shares, which opens only the result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, cast

from skmeans_node.content.view import Disclosure
from skmeans_node.methods.method import Method
from skmeans_node.methods.sealed.account import sealed_disclosure, sealed_reveals
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy, refusal

if TYPE_CHECKING:
    from skmeans_node.methods.driver import Outcome
    from skmeans_node.methods.sealed.opening import SealedHost
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party
    from skmeans_node.tables.column import Column


class SealedMethod(Method):
    title = "sealed mode"
    takes_dealer = True
    stores_rounds = False  # it enters what it opened in the audit log as it goes

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.driver import run_job
        from skmeans_node.methods.sealed.job import SealedFitting

        return await run_job(SealedFitting(party, cast("SealedHost", host)))

    def is_allowed(self, policy: Policy) -> bool:
        return "sealed" in policy.modes

    def _check_own_consents(self, spec: JobSpec, policy: Policy) -> None:
        super()._check_own_consents(spec, policy)
        if spec.init is not None and spec.split != "rows" and not policy.allow_init:
            raise refusal("allow_init", "--init is not allowed, since labels against chosen centres show its columns")
        if spec.profile and spec.split != "rows" and not policy.allow_joint_labels:
            cause = "--profile needs each site to learn its rows' labels, which say something of this site's columns"
            raise refusal("allow_joint_labels", cause)

    def check_roles(
        self,
        spec: JobSpec,
        policy: Policy,
        own: str,
        sites: Sequence[str],
        dealers: Collection[str],
        holders: Collection[str],
    ) -> None:
        """Early, on P1's word. The protocol checks again on the signed statements, when others may have paid."""
        from skmeans_node.mpc.roles import Roles

        data_sites = [at for at, name in enumerate(sites) if name not in dealers]
        roles = Roles.of(sites.index(own), sites, data_sites, spec.roles, holders)
        policy.check_roles(own, [sites[at] for at in roles.role_holders], len(data_sites))

    def check_collection(self, spec: JobSpec) -> None:
        asked = {"--transform": spec.transform, "--scale robust": spec.scale == "robust", "--profile": spec.profile}
        if options := [name for name, given in asked.items() if given]:
            raise JobError(f"{options[0]} needs a site that can read the rows, and a collection has none; leave it out")

    def collection_forecast(self, spec: JobSpec, n_contributed: int, n_features: int, n_own_rows: int) -> str:
        from skmeans_node.methods.sealed.traffic import Shapes, in_words

        n_bytes = Shapes.of_collection(n_contributed, n_features, 2 * n_own_rows).expected_bytes(spec)
        return f"With no dealer, this job sends {in_words(n_bytes)}."

    def has_forecast(self, spec: JobSpec, n_sites: int) -> bool:
        return len(spec.roles or range(n_sites)) == 2

    def forecast(self, spec: JobSpec, n_sites: int, n_rows: int, columns: Sequence[Column]) -> str:
        from skmeans_node.methods.sealed.traffic import Shapes, in_words

        n_bytes = Shapes.guessed(spec, [(n_rows, columns)] * n_sites).expected_bytes(spec)
        return f"With no dealer, and if the other sites' tables are like this one, it sends {in_words(n_bytes)}."

    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        return sealed_reveals(spec, sites, of_analyses, model.sealed if model else None)

    def disclosure(self, model: Model) -> Disclosure:
        return sealed_disclosure(model)

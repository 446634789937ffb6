"""k-means on shares, which opens only the result."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from skmeans_node.content.view import Disclosure
from skmeans_node.crypto.signed import JobBody
from skmeans_node.methods.driver import Outcome, run_job
from skmeans_node.methods.method import Circumstances, Forecaster, Method, require_no_dask, require_unexposed
from skmeans_node.methods.sealed.account import sealed_disclosure, sealed_reveals
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy
from skmeans_node.tables.column import Column

if TYPE_CHECKING:
    from skmeans_node.methods.sealed.opening import SealedHost


class SealedMethod(Method):
    has_transcript = False  # it enters what it opened in the audit log as it goes

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.sealed.job import SealedFitting

        return await run_job(SealedFitting(party, cast("SealedHost", host)))

    def check(self, job: JobBody, policy: Policy, circumstances: Circumstances) -> None:
        spec = job.spec
        if circumstances.is_collection:
            _require_no_reading(spec)
        if policy.dealer:
            return
        super().check(job, policy, replace(circumstances, is_collection=False))
        require_unexposed(policy, circumstances)
        require_no_dask("sealed mode", spec, circumstances)
        if spec.init is not None and spec.split != "rows" and not policy.allow_init:
            raise Refusal(
                "--init is not allowed, since labels against chosen centres show its columns", rule="allow_init"
            )
        if spec.profile and spec.split != "rows" and not policy.allow_joint_labels:
            cause = "--profile needs each site to learn its rows' labels, which say something of this site's columns"
            raise Refusal(cause, rule="allow_joint_labels", option="profile")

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

    def forecaster(self, spec: JobSpec, n_sites: int) -> Forecaster | None:
        return partial(_forecast, spec, n_sites) if len(spec.roles or range(n_sites)) == 2 else None

    def problems(
        self, name: str, policy: Policy, on_dask: bool, n_rows: int, columns: Sequence[Column], are_listed: bool
    ) -> list[str]:
        if on_dask:
            return [f"{name} allows sealed mode, which does not work on a Dask cluster"]
        return super().problems(name, policy, on_dask, n_rows, columns, are_listed)

    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        return sealed_reveals(spec, sites, of_analyses, model)

    def disclosure(self, model: Model) -> Disclosure:
        return sealed_disclosure(model)


def _require_no_reading(spec: JobSpec) -> None:
    asked = {"transform": spec.transform, "scale": spec.scale == "robust", "profile": spec.profile}
    for option in (name for name, given in asked.items() if given):
        flag = "--scale robust" if option == "scale" else f"--{option}"
        raise JobError(
            f"{flag} needs a site that can read the rows, and a collection has none; leave it out", option=option
        )


def _forecast(
    spec: JobSpec, n_sites: int, n_rows: int, columns: Sequence[Column], collection: tuple[int, int] | None
) -> str:
    from skmeans_node.methods.sealed.traffic import Shapes, forecast_text, in_words

    if collection is not None:
        shapes = Shapes.of_collection(*collection, 2 * n_rows)
        return forecast_text(shapes.expected_bytes(spec))
    n_bytes = Shapes.guessed(spec, [(n_rows, columns)] * n_sites).expected_bytes(spec)
    return f"With no dealer, and if the other sites' tables are like this one, it sends {in_words(n_bytes)}."

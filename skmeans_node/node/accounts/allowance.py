"""A dataset's allowance at one site, and one job's claim on it.

A job is checked before the site reports ready, and its cost is held from the start of its first attempt, before
the sites agree keys. No site is asked anything until all have got that far, so a refusal costs the others nothing.
A P1 begins its jobs in one order everywhere, so two of them cannot each take the last place at a different site.
"""

from skmeans_node.crypto.signed import JobBody
from skmeans_node.node.accounts.audit import AuditLog
from skmeans_node.node.rows import Rows
from skmeans_node.node.site import Site
from skmeans_node.node.store import Store, accounts
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.spec.errors import Refusal
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.wire import digest


def renew(store: Store, audit: AuditLog, dataset: str, by: str = "steward") -> None:
    with store.transaction():
        audit.append("renewed", dataset=dataset, by=by, jobs_used=jobs_used(store, dataset))
        accounts.renew(store, dataset)


class Claim:
    def __init__(self, site: Site, job: JobBody, policy: Policy, rows: Rows) -> None:
        self._store = site.store
        self._audit = site.audit
        self._holds = site.holds  # the jobs that have begun and are yet to be charged
        self._cost = site.cost_of(job.spec)
        self._job = job
        self._policy = policy
        self.request = digest(job.spec.request_digest, rows.digest, policy.fence_extremes)
        if job.spec.is_paid_from_budget:  # its noise is fresh, and a free job would show that the rows are unchanged
            self.request = digest(job.id)
        # Other sites or other names make other questions, even on the same numbers.
        columns = (digest(column.name, *column.levels) for column in rows.columns)
        self._whole = digest("whole job", self.request, *job.sites, *columns)

    @property
    def is_charged(self) -> bool:
        return accounts.is_charged(self._store, self._job.id)

    @property
    def only_repeats(self) -> bool:
        """Whether the site can take part only if nothing new is asked."""
        return not (self._policy.dealer or self.is_charged or self._fits(self._held()))

    @property
    def _is_due(self) -> bool:
        is_repeat = accounts.is_answered(self._store, self._whole)
        return not (self._policy.dealer or is_repeat or self.is_charged)

    def check_round(self, round_index: int) -> None:
        """A job's options foretell its rounds, but a very wide table or a very long tail can take more."""
        if round_index >= self._policy.max_rounds:
            raise Refusal(
                f"the job needs more than the {self._policy.max_rounds} rounds that it allows", rule="max_rounds"
            )

    def check(self) -> None:
        """Jobs under way do not count yet: they may end with no charge before this one's turn."""
        if self._is_due and not self._fits(held=0):
            raise _used_up(self._store, self._job, self._policy, self._cost, held=0)

    def hold(self) -> None:
        if self._is_due and self._fits(self._held()):
            self._holds[self._job.id] = self._job.spec.dataset, self._cost

    def require_hold(self, only_repeating: list[str]) -> None:
        """A site that serves only repeats cannot see a change here, and would refuse after others had paid."""
        if not self._is_due:
            return
        if self._job.id not in self._holds:
            raise _used_up(self._store, self._job, self._policy, self._cost, self._held())
        if only_repeating:
            spent, dataset = only_repeating[0], self._job.spec.dataset
            cause = f"the allowance of {spent} covers only a repeat, and this job is not one"
            raise Refusal(f"{cause}; the steward of {spent} can run `skmeans renew {dataset}`", rule="max_jobs")

    def charge(self) -> None:
        """Within the transaction that notes the question."""
        job, spec = self._job, self._job.spec
        if self._policy.dealer:
            return
        if not self._fits(held := self._held()):
            raise _used_up(self._store, self._job, self._policy, self._cost, held)
        accounts.charge(self._store, job.id, spec.dataset, self._cost)
        used = jobs_used(self._store, spec.dataset)
        self._audit.append("charged", job=job.id, dataset=spec.dataset, cost=self._cost, used=used)
        self._holds.pop(job.id, None)

    def answered_in_full(self) -> None:
        """From now on the same job is a repeat."""
        accounts.note_answered(self._store, self._whole)
        accounts.note_answered(self._store, _asked(self._job))

    def _held(self) -> int:
        others = (hold for job_id, hold in self._holds.items() if job_id != self._job.id)
        return sum(cost for dataset, cost in others if dataset == self._job.spec.dataset)

    def _fits(self, held: int) -> bool:
        spec = self._job.spec
        return jobs_used(self._store, spec.dataset) + held + self._cost <= self._policy.max_jobs


def check_allowance(site: Site, job: JobBody, policy: Policy) -> None:
    """Before the table is read."""
    store, cost = site.store, site.cost_of(job.spec)
    may_be_free = policy.dealer or may_be_repeat(store, job) or accounts.is_charged(store, job.id)
    if not may_be_free and jobs_used(store, job.spec.dataset) + cost > policy.max_jobs:
        raise _used_up(store, job, policy, cost, held=0)


def may_be_repeat(store: Store, job: JobBody) -> bool:
    """The same was asked in full before. Only the tables can tell whether it is free."""
    return not job.spec.is_paid_from_budget and accounts.is_answered(store, _asked(job))


def _asked(job: JobBody) -> bytes:
    return digest("asked", job.spec.request_digest, *job.sites)


def _used_up(store: Store, job: JobBody, policy: Policy, cost: int, held: int) -> Refusal:
    spec, used = job.spec, jobs_used(store, job.spec.dataset) + held
    cause = f"'{spec.dataset}' has served {used} of its {policy.max_jobs} jobs, and this one counts as {cost}"
    remedy = "raise max_jobs" if cost > policy.max_jobs else f"run `skmeans renew {spec.dataset}`"
    return Refusal(f"{cause}; its steward can {remedy}", rule="max_jobs")

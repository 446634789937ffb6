"""A dataset's privacy budget at one site. It is kept by the dataset's name, and nothing ever refills it.

A job reserves its whole price before it begins, so that no site spends on a job that another cannot afford.
It is charged round by round, each charge in one flushed transaction with the vector that it pays for. What a
job has not spent when it ends is free again.
"""

import math
from fractions import Fraction

from skmeans_node.crypto.signed import JobBody
from skmeans_node.node.accounts.audit import AuditLog
from skmeans_node.node.store import Store, accounts
from skmeans_node.privacy import accounting
from skmeans_node.privacy.dp import PARTS, overdrawn
from skmeans_node.spec.errors import Refusal
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.views import BudgetView


def prices(job: JobBody, policy: Policy) -> tuple[float, float]:
    """ρ of the job, and of the dataset's whole budget. It blocks."""
    assert policy.epsilon_budget is not None
    return accounting.rho_of(*job.spec.epsilon_delta), accounting.rho_of(policy.epsilon_budget, policy.delta_budget)


def _drawn(store: Store, dataset: str) -> tuple[Fraction, Fraction]:
    """ρ that is spent, and ρ that is spent or held for jobs under way."""
    spent = held = Fraction(0)
    for rho, parts, settled in accounts.spending_on(store, dataset):
        spent += Fraction(rho) * parts / PARTS
        held += Fraction(rho) * (parts if settled else PARTS) / PARTS
    return spent, held


def _epsilon(rho: Fraction, policy: Policy, *, up: bool = True) -> float:
    """To four decimals, and never in the steward's disfavour."""
    steps = accounting.epsilon_of(max(float(rho), 0.0), policy.delta_budget) * 10_000
    return (math.ceil(steps) if up else math.floor(steps + 0.01)) / 10_000


def budget_view(store: Store, dataset: str, policy: Policy) -> BudgetView | None:
    if policy.epsilon_budget is None or not policy.allows_dp:
        return None
    view = BudgetView(
        epsilon=policy.epsilon_budget,
        delta=policy.delta_budget,
        spent=0.0,
        largest_job=0.0,
        share_spent=0.0,
        share_reserved=0.0,
    )
    spent, held = _drawn(store, dataset)
    if not held:
        return view | {"largest_job": policy.epsilon_budget}
    try:
        whole = Fraction(accounting.rho_of(policy.epsilon_budget, policy.delta_budget))
    except Refusal:  # OpenDP has been removed since
        return view | {"spent": None, "share_spent": None, "share_reserved": None}
    return view | {
        "spent": _epsilon(spent, policy),
        "largest_job": _epsilon(whole - held, policy, up=False),
        "share_spent": float(spent / whole),
        "share_reserved": float((held - spent) / whole),
    }


def shares_of_budget(store: Store, job: JobBody, policy: Policy) -> tuple[float, float]:
    """The job's whole price, and what it has spent of that."""
    rho, budget_rho = prices(job, policy)
    spent = sum(price * parts / PARTS for price, parts in accounts.spending_of(store, job.id))
    return rho / budget_rho, spent / budget_rho


class StoredLedger:
    def __init__(self, store: Store, audit: AuditLog, job: JobBody) -> None:
        self._store = store
        self._audit = audit
        self._job = job

    def check(self, policy: Policy, rho: float, budget_rho: float) -> Fraction:
        """What earlier jobs hold. Raises unless this one fits beside them."""
        spec = self._job.spec
        held = _drawn(self._store, spec.dataset)[1]
        if held + Fraction(rho) > budget_rho:
            left = _epsilon(Fraction(budget_rho) - held, policy, up=False)
            raise Refusal(
                f"epsilon {spec.epsilon:g} would overdraw the privacy budget of '{spec.dataset}', which has room "
                f"for a job of epsilon {left:g} at delta {policy.delta_budget:g}",
                rule="epsilon_budget",
            )
        return held

    def reserve(self, policy: Policy, rho: float, budget_rho: float) -> None:
        spec = self._job.spec
        if accounts.spending_of(self._store, self._job.id):
            return
        held = self.check(policy, rho, budget_rho)
        with self._store.transaction():
            accounts.spend(self._store, self._job.id, spec.dataset, rho, parts=0)
            self._audit.append(
                "reserved",
                job=self._job.id,
                dataset=spec.dataset,
                rho=rho,
                epsilon_with_earlier_jobs=_epsilon(held + Fraction(rho), policy),
                epsilon_budget=policy.epsilon_budget,
                delta_budget=policy.delta_budget,
            )

    def stored(self, round_index: int) -> bytes:
        return self._store.noised(self._job.id, round_index)

    def charge(self, round_index: int, parts: int, vector: bytes) -> None:
        job_id = self._job.id
        with self._store.transaction():
            ((rho, earlier),) = accounts.spending_of(self._store, job_id)
            if earlier + parts > PARTS:
                raise overdrawn()
            accounts.spend(self._store, job_id, self._job.spec.dataset, rho, earlier + parts)
            self._store.save_noised(job_id, round_index, vector)
            share = (earlier + parts) / PARTS
            self._audit.append("spent", job=job_id, round=round_index, rho=rho * parts / PARTS, share_so_far=share)

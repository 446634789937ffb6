"""What one job uses of its dataset's allowance and budget at this site, beside what is left of those."""

from collections.abc import Iterable
from contextlib import suppress

from skmeans_node.crypto.signed import JobBody
from skmeans_node.node.accounts.allowance import may_be_repeat
from skmeans_node.node.accounts.budget import budget_view, shares_of_budget
from skmeans_node.node.site import Site
from skmeans_node.node.store import accounts
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import CostView


def cost_view(site: Site, job: JobBody, under_way: Iterable[JobRecord]) -> CostView:
    store, name = site.store, job.spec.dataset
    accepted = (each.job for each in under_way if each.accepted and each.job.id != job.id)
    unpaid = (each for each in accepted if each.spec.dataset == name and not accounts.is_charged(store, each.id))
    view = CostView(
        jobs=site.cost_of(job.spec),
        jobs_charged=accounts.charge_of(store, job.id),
        may_be_repeat=may_be_repeat(store, job),
        max_jobs=None,
        jobs_left=None,
        jobs_promised=sum(site.cost_of(each.spec) for each in unpaid),
        epsilon=job.spec.epsilon,
        budget=None,
        budget_share=None,
        budget_share_spent=None,
    )
    with suppress(SkmeansError):  # the settings cannot be read, or OpenDP is gone, so the rest stays unknown
        if dataset := site.machine.datasets().get(name):
            view["jobs"] = 0 if dataset.dealer else view["jobs"]
            view["max_jobs"] = dataset.max_jobs
            view["jobs_left"] = max(0, dataset.max_jobs - accounts.jobs_used(store, name))
            if job.spec.is_paid_from_budget and (budget := budget_view(store, name, dataset)):
                view["budget"] = budget
                view["budget_share"], view["budget_share_spent"] = shares_of_budget(store, job, dataset)
    return view

"""An allowance, a privacy budget and a job's use of them, in sentences for the terminal and the console."""

from collections.abc import Iterator

from skmeans_node.spec.views import OPEN_STATES, BudgetView, CostView, JobState
from skmeans_node.tables.names import with_noun


def budget_standing(budget: BudgetView) -> list[str]:
    """First in shares, which add up, and then in epsilons, which do not."""
    whole = f"privacy budget of epsilon {budget['epsilon']:g}"
    spent, reserved = budget["share_spent"], budget["share_reserved"]
    if spent is None or reserved is None:
        return [f"What is spent of the {whole} is unknown without OpenDP."]
    if not (spent or reserved):
        return [f"Nothing is spent of the {whole}, at delta {budget['delta']:g}."]
    under_way = f", {_percent(reserved)} is reserved for jobs under way" if reserved else ""
    beside = ", beside those under way," if reserved else ""
    return [
        f"Of the {whole}, {_percent(spent)} is spent{under_way} and {_left(budget)} is left.",
        f"Shares add up, and epsilons do not. At delta {budget['delta']:g}, the jobs so far amount to epsilon "
        f"{budget['spent']:g} together, and one more of {budget['largest_job']:g}{beside} would bring that to "
        f"{budget['epsilon']:g}.",
    ]


def cost_in_words(cost: CostView, state: JobState = "waiting") -> list[str]:
    """A job that is yet to be submitted costs what a waiting one does."""
    return list(filter(None, [" ".join(_of_allowance(cost, state)), " ".join(_of_budget(cost, state))]))


def needs_renewal(cost: CostView) -> bool:
    """Whether the job may not fit the allowance, and would have a better chance in a renewed one."""
    if cost["jobs_charged"] or cost["jobs_left"] is None or cost["max_jobs"] is None:
        return False
    can_help = cost["jobs_left"] < cost["max_jobs"] and 0 < cost["jobs"] <= cost["max_jobs"]
    return can_help and cost["jobs"] + cost["jobs_promised"] > cost["jobs_left"]


def _of_allowance(cost: CostView, state: JobState) -> Iterator[str]:
    is_open, price = state in OPEN_STATES, with_noun(cost["jobs"], "job")
    if not cost["jobs"]:
        yield "This site only deals, so the job uses none of its allowance."
        return
    if cost["jobs_charged"]:
        yield f"It has used {with_noun(cost['jobs_charged'], 'job')} of this site's allowance."
        if is_open:
            yield "Going on uses no more."
    elif state == "done" and cost["max_jobs"] is not None:  # without its settings, it may have been a dealer
        yield "It was a repeat, so it used none of this site's allowance."
    elif not is_open:
        yield "It used none of this site's allowance."
    elif cost["may_be_repeat"]:
        yield "It repeats an earlier job, so it is free."
        yield f"Only if a site's table or settings have changed since will it use {price}."
    else:
        yield f"It will use {price} of this site's allowance."
    if cost["jobs_left"] is not None:
        yield f"The dataset has {cost['jobs_left']:,} of its {with_noun(cost['max_jobs'] or 0, 'job')} left."
    if is_open and cost["jobs_promised"] and not cost["jobs_charged"]:
        yield f"Other jobs that this site has accepted may use {cost['jobs_promised']:,} first."


def _of_budget(cost: CostView, state: JobState) -> Iterator[str]:
    epsilon, budget, price, spent = cost["epsilon"], cost["budget"], cost["budget_share"], cost["budget_share_spent"]
    if epsilon is None:
        return
    if budget is None or price is None or spent is None:
        yield f"It asks for epsilon {epsilon:g}. This site cannot tell what share of a privacy budget that is."
        return
    if state in OPEN_STATES:
        yield f"Its epsilon of {epsilon:g} takes {_percent(price)} of this site's privacy budget, for good."
    elif spent:
        yield f"With epsilon {epsilon:g}, it has spent {_percent(spent)} of this site's privacy budget."
    else:
        yield "It spent none of this site's privacy budget."
    yield f"Of that budget, {_left(budget)} is left, which is room for a job of epsilon {budget['largest_job']:g}."


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _left(budget: BudgetView) -> str:
    """From the rounded shares, so that the figures of one sentence add up."""
    drawn = round(budget["share_spent"] or 0.0, 3) + round(budget["share_reserved"] or 0.0, 3)
    return f"{max(0.0, 1 - drawn):.1%}"

"""What a node shows of a job's progress and of a site's offer, in words for the terminal and the console."""

import shlex

from skmeans_node.spec.views import OPEN_STATES, AwaitedView, ColumnOffer, JobView, SiteOffer

_PHASES = {
    "keys": "agreeing keys",
    "matching": "matching ids",
    "checking": "checking the contributions",
    "sharing": "sharing the cells",
    "sealed": "the share-holders are clustering",
    "moments": "pooling means and scales",
    "profile": "summarising the columns",
    "init": "finding a start",
    "lloyd": "clustering",
    "applied": "applying the model",
    "validity": "checking the clusters",
    "outcomes": "fitting the outcomes",
    "stability": "clustering resamples",
    "labels": "labelling and signing",
}
_DOING = {
    "gone": "is not connected",
    "silent": "is connected but silent",
    "checking": "is checking the job",
    "checked": "will ask its steward once all sites have checked the job",
    "approval": "needs its steward's approval",
    "loading": "is loading its table, or compiling after an install",
    "computing": "is still computing",
}


def describe(view: JobView) -> str:
    if view["state"] not in OPEN_STATES:
        return view["message"] or ""
    parts = []
    if view["state"] == "running" and view["phase"]:
        parts.append(_PHASES.get(view["phase"], view["phase"]) + (f", round {view['round']}" if view["round"] else ""))
    awaited = view["awaited"]
    if doubted := view["doubted_columns"]:
        return f"held for this site's steward, since {', '.join(doubted[:4])} may be in another unit"
    parts += [_awaited(each) for each in awaited[:4]] + ([f"and {len(awaited) - 4} more"] if awaited[4:] else [])
    parts += view["link_problems"][:4]
    if view["rows_read"] and view["state"] == "waiting":
        parts.append(f"{view['rows_read']:,} rows read here")
    return "; ".join(parts) or ("behind other jobs" if view["state"] == "queued" else "starting")


def _awaited(awaited: AwaitedView) -> str:
    left = "" if awaited["seconds_left"] is None else f" (the job fails in {awaited['seconds_left']:.0f} s)"
    return f"{awaited['site']} {_DOING.get(awaited['doing'], 'is ready')}{left}"


def submitter_of(job: JobView) -> str:
    return f"{job['submitted_by']} at {job['submitter']}" if job["submitted_by"] else job["submitter"]


def decisions_on(job: JobView) -> str:
    """Those of this site's own people. It is empty if there are none."""
    ending = "cancelled" if job["state"] == "cancelled" else "denied"
    deeds = {"approved": job["approved_by"], ending: job["ended_by"]}
    told = ", and ".join(f"{deed} by {person}" for deed, person in deeds.items() if person)
    return told and f"At this site it was {told}."


def how_to_confirm(job: JobView) -> str:
    named = " ".join(f"--confirm {shlex.quote(name)}" for name in job["doubted_columns"])
    return (
        "The fault may also lie at a large other site, so ask the other stewards before you confirm.\n"
        f"If the values are right, `skmeans approve {job['id']} {named}` confirms them. That lasts: no later job on "
        f"{job['dataset']} is held for these columns.\n"
        f"If this site's or another's are wrong, end this job with `skmeans deny {job['id']}`, and ask for a new one "
        "once that table is corrected."
    )


def offered_columns(offer: SiteOffer) -> str:
    if offer["dealer"]:
        return "none; it only deals"
    named = list(map(_column, offer["columns"]))
    if not offer["is_complete"]:
        named.append("others that its steward does not list" if named else "not listed")
    return ", ".join(named)


def _column(column: ColumnOffer) -> str:
    detail = " / ".join(column["levels"] or ()) or column["unit"]
    return f"{column['name']} ({detail})" if detail and detail not in column["name"] else column["name"]

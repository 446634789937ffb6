"""The audit log as lines: an entry as a sentence, and all of its fields as text."""

import json
from collections.abc import Mapping
from typing import Any

_SENTENCES = {
    "key": "The site signs with a new key from here on.",
    "roster": "A new roster is in use, with {sites}.",
    "users": "The people with a credential of their own are now: {users}.",
    "asked": "{submitter} asked for {study} on {dataset}, with {rows} and privacy {privacy} in {mode} mode.",
    "accepted": "The job may use this site's dataset.",
    "charged": "It counts as {cost} against the allowance of {dataset}, which has now served {used}.",
    "renewed": "The allowance of {dataset} was renewed, after {jobs_used} jobs.",
    "reserved": "Its price was set aside from the privacy budget of {dataset}.",
    "spent": "The privacy budget paid for {n_rounds} of its rounds.",
    "summed": "This site added its part to these pooled totals: {query}.",
    "held": "The job was held, since these columns may be in another unit: {columns}.",
    "confirmed": "These columns of {dataset} were confirmed, for later jobs too: {columns}.",
    "restored": "The stored state was older than the checkpoint at {kept_by}. What had been spent was charged again.",
    "invited": "Invitations to contribute to {dataset} were made: {count}.",
    "closed": "The collection {dataset} was closed.",
    "lost": "{holder} lacks {contributions} of the contributions to {dataset} that had a receipt.",
    "withdrawn": "A contribution to {dataset} was withdrawn, and deleted here; {remains}.",
    "replaced": "A contributor to {dataset} sent again, since the other holder lacked the earlier half.",
    "erased": "This site's shares of {dataset} were destroyed; {remains}.",
    "checked": "The contributions were checked: {contributors} passed, and {left_out} did not.",
    "roles": "The shares are held by {holders}.",
    "matched": "The sites matched their ids.",
    "opened": "The result was opened from its shares.",
    "done": "Every site signed the result.",
    "refused": "{cause}",
    "failed": "{cause}",
    "cancelled": "{cause}",
    "fetched": "This site's {what} were fetched.",
    "deleted": "The job's results were deleted at this site.",
}
_JOINED, _ENDINGS = ("summed", "spent"), ("done", "refused", "failed", "cancelled")
_SUMMED = {
    "filled": "count of the sites that fill each column",
    "rough": "rough means and spreads, which place the fences",
    "tails": "counts of far values",
    "moments": "counts, means and spreads of the columns",
    "profile moments": "counts, means and spreads of the compared columns or the covariates",
    "other values": "counts that show which columns hold just two values",
    "filter": "count of the sites at which the filter leaves out rows",
    "blank": "count of rows with no value",
    "init": "counts and sums from which a start is found",
    "lloyd": "counts and sums of the clusters",
    "below": "histograms, which also give quartiles",
    "products": "products of columns, which give correlations",
    "profile": "sums of the compared columns by cluster",
    "bounded profile": "sums of the compared columns by cluster",
    "applied": "counts of rows by a model's clusters, and how far they lie from its centres",
    "names": "random names for sets of rows, which key the fine noise",
    "fine profile": "sums of the compared columns by cluster, with fine noise",
    "outcome survey": "count of the sites that have rows in each model of an outcome, and random names for those rows",
    "outcome counts": "counts of rows and events",
    "outcome step": "scores and information of the outcomes' models, and any counts for survival curves",
    "validity": "totals that check the clusters",
    "resamples": "counts and sums of the resamples",
    "overlaps": "counts that compare the resamples' clusters with the job's",
    "windows": "counts, means and spreads of the columns",
    "distances": "histograms that find the columns' scales",
    "pulls": "counts and sums of the clusters",
}


class LogLines:
    """It reads the whole log. A job's many sums become one line, and so do its payments from the budget."""

    def __init__(self) -> None:
        self.people: set[str] = set()
        self.events: set[str] = set()
        self.studies: dict[str, tuple[str | None, str | None]] = {}  # by job, its title and its filter
        self._firsts: dict[tuple[str, str], dict[str, Any]] = {}

    def take(self, entry: dict[str, Any]) -> bool:
        """Whether it gets a line. If not, it joins the `further` entries of an earlier one."""
        event, job = entry["event"], entry.get("job", "")
        self.events.add(event)
        self.people.update(filter(None, [entry.get("by")]))
        if event == "asked":
            self.studies[job] = entry.get("title"), entry.get("where")
        if event in _ENDINGS:
            for joined in _JOINED:
                self._firsts.pop((job, joined), None)
        if event in _JOINED and (first := self._firsts.setdefault((job, event), entry)) is not entry:
            first.setdefault("further", []).append(entry)
            return False
        return True


def facts(entry: Mapping[str, Any]) -> dict[str, str]:
    return {name: _text(value) for name, value in entry.items() if value is not None and name != "further"}


def summary(entry: Mapping[str, Any]) -> str:
    """It is empty for an entry of a kind that has no sentence; its fields still show."""
    told, joined = facts(entry), [entry, *entry.get("further", ())]
    told["study"] = f"the study “{entry['title']}”" if entry.get("title") else "a job"
    told["rows"] = f"the rows where “{entry['where']}”" if entry.get("where") else "all rows"
    if entry["event"] == "asked" and entry.get("epsilon"):
        told["privacy"] = f"{entry['privacy']} (epsilon {entry['epsilon']:g})"
    told["n_rounds"] = str(len(joined))
    if entry["event"] == "users":
        told["users"] = ", ".join(map(_person, entry["users"])) or "none"
    if "query" in told:
        sums = (_SUMMED.get(each["query"], f"totals of “{each['query']}”") for each in joined)
        told["query"] = "; ".join(dict.fromkeys(sums))
    try:
        return _SENTENCES[entry["event"]].format_map(told)
    except KeyError:
        return ""


def _person(user: Mapping[str, Any]) -> str:
    rights = f"{user['role']}, with labels" if user["labels"] else user["role"]
    return f"{user['name']} ({rights})"


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

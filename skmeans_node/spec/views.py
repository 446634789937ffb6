"""What a node shows its own people. `skmeans status --json` prints a `Status`."""

from typing import Any, Literal

from typing_extensions import TypedDict  # pydantic describes no other before Python 3.12

JobState = Literal["waiting", "queued", "running", "done", "failed", "refused", "cancelled"]
OPEN_STATES = ("waiting", "queued", "running")


class AwaitedView(TypedDict):
    site: str
    doing: Literal["gone", "silent", "checking", "checked", "approval", "loading", "ready", "computing"]
    seconds_left: float | None  # until the job gives up on a site that is gone or silent


class ColumnsView(TypedDict):
    used: list[str] | None  # None: every numeric or declared categorical column but the id
    not_offered: list[str]  # named by the job, and outside the dataset's `columns`
    id: str | None


class JobView(TypedDict):
    id: str
    state: JobState
    dataset: str
    k: str
    privacy: str
    mode: str
    submitter: str
    submitted_by: str | None  # these three name this site's own people, and no other site hears them
    approved_by: str | None
    ended_by: str | None  # who denied or cancelled it
    cohort: str | None
    sites: list[str]  # the first coordinates
    options: dict[str, object]
    created: str
    ended: str | None
    phase: str | None
    round: int
    rows_read: int  # at this site, while it loads
    forecast: str | None  # the traffic and time of an open job that is costly
    awaited: list[AwaitedView]
    link_problems: list[str]  # why an awaited site is gone, where that is known
    columns: ColumnsView | None  # at this site, while its steward has to decide
    reveals: dict[str, str]  # likewise, what the job would open, under headings
    doubted_columns: list[str]  # at this site, while it holds the job because they may be in another unit
    obstacle: str | None  # why this site's steward cannot approve it as things stand
    message: str | None  # why it gave no model, as every site heard it
    site: str | None  # where that arose
    rule: str | None  # of that site's policy, if one stood in the way
    option: str | None  # of the job, if one is at fault
    detail: str | None  # the cause in full, if it arose here
    kind: str | None  # likewise, that cause's `SkmeansError.kind`
    warnings: list[str]  # for this site alone
    n_models: int  # one for each k that gave one


def awaits_approval_at(job: JobView, site: str) -> bool:
    return any(each["site"] == site and each["doing"] == "approval" for each in job["awaited"])


class Holding(TypedDict):
    """What a site holds of a finished job."""

    site: str
    attestation: dict[str, Any]
    options: dict[str, Any]  # the job's, as study.toml has them
    filled_in: list[str] | None  # those that nobody chose; a job from before 0.3.0 does not say
    models: list[str]  # each as JSON, the recommended one first
    warnings: list[str]
    warning_kinds: list[str]  # one for each
    with_rows: bool  # whether the one who asks may also fetch the labels and the transcript


class SiteView(TypedDict):
    name: str
    address: str | None
    state: Literal["up", "down", "unknown"]
    successor: str
    hop: Literal["direct", "relayed"] | None
    problem: str | None


class CohortView(TypedDict):
    name: str | None  # None: the roster names no cohorts, and this is all its sites
    coordinator: str
    sites: list[SiteView]  # in ring order


class BudgetView(TypedDict):
    epsilon: float
    delta: float
    spent: float | None  # ε of all jobs so far together, at that δ; None if OpenDP is missing
    largest_job: float  # the ε that one more job may ask for, at that δ
    share_spent: float | None  # of the budget's ρ; unlike their ε, the jobs' shares add up
    share_reserved: float | None  # for jobs under way


class CostView(TypedDict):
    """Of one job, at this site. None stands for what its settings no longer tell."""

    jobs: int  # of the allowance, unless it is a repeat
    jobs_charged: int
    may_be_repeat: bool  # it is one if no site's table has changed
    max_jobs: int | None
    jobs_left: int | None
    jobs_promised: int  # to other jobs, which are accepted and have not paid yet
    epsilon: float | None  # this and the rest are for privacy dp
    budget: BudgetView | None
    budget_share: float | None
    budget_share_spent: float | None


class CollectionView(TypedDict):
    state: Literal["open", "closing", "closed", "erased"]
    holders: list[str]
    contributors: int  # until it is closed, those that have reached this holder
    min_contributors: int
    lost: int  # contributions with a receipt that one of the holders lacks


class Invited(TypedDict):
    invitation: dict[str, Any]  # all but the token
    tokens: list[str]


class Closed(TypedDict):
    contributors: int
    rows: int
    incomplete: int  # invitations whose uploads had reached this holder only
    lost: int


class Withdrawn(TypedDict):
    other_holder: str
    is_deleted_there: bool  # else it will be, when that holder next answers


class DatasetView(TypedDict):
    name: str
    jobs_used: int
    max_jobs: int
    budget: BudgetView | None  # for privacy dp
    collection: CollectionView | None


class ColumnOffer(TypedDict):
    name: str
    levels: list[str] | None  # empty for numbers; None where only the unread table can tell
    unit: str | None
    bounds: list[float] | None


class SiteOffer(TypedDict):
    site: str
    dealer: bool
    privacy: list[str]
    modes: list[str]
    approval: str
    may_submit: bool  # whether the site that asked may
    is_complete: bool  # else its steward lists no columns, and it may have more than these
    columns: list[ColumnOffer]


class DifferenceView(TypedDict):
    column: str
    what: Literal["offered", "levels", "unit", "bounds"]
    by_site: dict[str, str]


class UsableView(TypedDict):
    cohort: str | None
    privacy: list[str]  # allowed at all its sites; empty if no job can run
    columns: list[str]
    dp_columns: list[str]  # those with categories, or with the same bounds everywhere
    filters: list[str]  # the columns that --where may name at all its sites
    problems: list[str]


class OfferedDataset(TypedDict):
    name: str
    sites: list[SiteOffer]
    cohorts: list[UsableView]  # of which this site is a member
    differences: list[DifferenceView]


class Catalogue(TypedDict):
    """What `skmeans datasets --json` prints."""

    datasets: list[OfferedDataset]
    unheard: list[str]  # sites that did not answer


class Status(TypedDict):
    site: str
    coordinator: str  # of this site's first cohort
    roster: str  # its fingerprint
    route: str
    sites: list[SiteView]
    cohorts: list[CohortView]
    datasets: list[DatasetView]
    has_settings: bool  # else site.toml cannot be read, a notice says why, and the datasets are unknown
    jobs: list[JobView]
    notices: list[str]
    tasks: int

"""A node's state, as its own analysts and stewards see it."""

import asyncio
from collections.abc import Sequence
from typing import Any

from skmeans_node.crypto.roster import Cohort
from skmeans_node.methods.registry import would_reveal
from skmeans_node.node.accounts.budget import budget_view
from skmeans_node.node.jobs.admission import obstacle_to
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.peers.messages import Awaited, Failure, SiteNews
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import K_FIELDS, JobSpec, job_options
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.views import (
    AwaitedView,
    CohortView,
    ColumnsView,
    DatasetView,
    JobState,
    JobView,
    SiteView,
    Status,
)
from skmeans_node.tables.names import column_key

_SHOWN_APART = ("dataset", *K_FIELDS, "privacy", "mode", "cohort", "sites")
_RECENT_JOBS = 20


def status(jobs: Jobs, notices: Sequence[str]) -> Status:
    site = jobs.site
    notices = [*notices, *jobs.collections.notices, *site.roster.expiry_notices()]
    try:
        datasets, has_settings = site.machine.datasets(), True
    except SkmeansError as error:
        datasets, has_settings, notices = {}, False, [*notices, str(error)]
    recent = [record.job.id for record in site.store.latest_jobs(_RECENT_JOBS)]
    shown = [*(job_id for job_id in jobs.open if job_id not in recent), *recent]
    return Status(
        site=site.name,
        coordinator=next(iter(site.roster.groups_of(site.name).values()), site.roster.coordinators)[0],
        roster=site.roster.fingerprint,
        route=site.roster.route,
        sites=_sites(jobs),
        cohorts=[
            CohortView(name=name, coordinator=sites[0], sites=_ring(jobs, sites, jobs.links.news(sites[0])))
            for name, sites in site.roster.groups.items()
        ],
        datasets=[
            DatasetView(
                name=name,
                jobs_used=jobs_used(site.store, name),
                max_jobs=dataset.max_jobs,
                budget=budget_view(site.store, name, dataset),
                collection=jobs.collections.view(name, dataset) if isinstance(dataset, CollectionSettings) else None,
            )
            for name, dataset in datasets.items()
        ],
        has_settings=has_settings,
        jobs=[job_view(jobs, record) for record in filter(None, map(jobs.record, shown))],
        notices=list(dict.fromkeys(notices)),
        tasks=len(asyncio.all_tasks()),
    )


def _ring(jobs: Jobs, names: list[str], news: dict[str, SiteNews]) -> list[SiteView]:
    cohort, views = Cohort.of(jobs.site.roster, names), []
    for position, card in enumerate(cohort.sites):
        successor = cohort.names[cohort.successor(position) if cohort.route == "ring" else cohort.coordinator]
        own, of_successor = news.get(card.name), news.get(successor)
        view = SiteView(
            name=card.name, address=card.address, state="unknown", successor=successor, hop=None, problem=None
        )
        if own is not None:
            view["state"], view["problem"] = "up" if own.up else "down", own.problem
            if own.up and of_successor is not None and of_successor.up and successor != card.name:
                is_direct = successor in own.direct or cohort.coordinator_name in (card.name, successor)
                view["hop"] = "direct" if is_direct else "relayed"
        views.append(view)
    return views


def _sites(jobs: Jobs) -> list[SiteView]:
    """With cohorts there is no one ring, and each cohort's view has its own hops."""
    views = _ring(jobs, jobs.site.roster.names, jobs.links.news())
    return [view | {"hop": None} for view in views] if jobs.site.roster.cohorts else views


def _of_models(jobs: Jobs, spec: JobSpec) -> dict[str, Any]:
    if not spec.model_texts:
        return {}
    unused = [] if spec.finds_clusters else [name for name, each in job_options().items() if each.with_model == "refit"]
    return dict.fromkeys(unused) | {"signatures": "verified" if jobs.site.verifies_models(spec) else "not verified"}


def _columns(jobs: Jobs, spec: JobSpec) -> ColumnsView | None:
    """It goes by the settings as they are now, which an approval would apply. The table stays unread."""
    try:
        dataset = jobs.site.machine.datasets().get(spec.dataset)
    except SkmeansError:  # `status` has a notice for that
        return None
    if dataset is None:
        return None
    if dataset.dealer:
        return ColumnsView(used=[], not_offered=[], id=None)
    if spec.columns is None:
        return ColumnsView(used=dataset.columns, not_offered=[], id=dataset.id_name)
    named = spec.named_columns
    offered = set(map(column_key, dataset.columns or named))
    offered -= set(map(column_key, dataset.id_columns))
    return ColumnsView(
        used=[name for name in named if column_key(name) in offered],
        not_offered=[name for name in named if column_key(name) not in offered],
        id=dataset.id_name,
    )


def job_view(jobs: Jobs, record: JobRecord) -> JobView:
    job, spec, outcome = record.job, record.job.spec, record.outcome
    open_job = jobs.open.get(job.id)
    state, awaited = _standing(jobs, open_job) if record.state == "open" else (record.state, [])
    progress = open_job.progress if open_job else None
    running = progress if open_job and open_job.attempt else None
    awaits_steward = open_job is not None and open_job.awaits_steward
    obstacle = obstacle_to(jobs.site, job) if awaits_steward else None
    return JobView(
        id=job.id,
        state=state,
        dataset=spec.dataset,
        k=spec.k_text,
        privacy=spec.privacy,
        mode=spec.mode,
        submitter=job.submitter,
        submitted_by=record.submitted_by,
        approved_by=record.approved_by,
        ended_by=record.ended_by,
        cohort=spec.cohort,
        sites=job.sites,
        options={name: value for name, value in spec.in_brief().items() if name not in _SHOWN_APART}
        | {"starts": spec.n_starts, "counts_as_jobs": jobs.site.cost_of(spec)}
        | _of_models(jobs, spec),
        created=record.created,
        ended=record.ended,
        phase=running.phase if running else None,
        round=running.round_index if running else 0,
        rows_read=progress.rows_read if progress and progress.doing == "loading" else 0,
        forecast=progress.forecast if progress else None,
        awaited=[AwaitedView(site=each.site, doing=each.doing, seconds_left=each.seconds_left) for each in awaited],
        link_problems=[f"{each.site}: {each.problem}" for each in awaited if each.problem],
        columns=_columns(jobs, spec) if awaits_steward and not record.doubted else None,
        reveals=would_reveal(spec, job.sites) if awaits_steward and not record.doubted else {},
        doubted_columns=record.doubted if awaits_steward else [],
        obstacle=None if obstacle is None else str(obstacle),
        message=outcome.message if isinstance(outcome, Failure) else None,
        site=outcome.site if isinstance(outcome, Failure) else None,
        rule=outcome.rule if isinstance(outcome, Failure) else None,
        option=outcome.option if isinstance(outcome, Failure) else None,
        detail=record.detail,
        kind=record.kind,
        warnings=[warning.text for warning in record.warnings],
        n_models=len(outcome.models) if isinstance(outcome, Attestation) else 0,
    )


def _standing(jobs: Jobs, job: OpenJob | None) -> tuple[JobState, list[Awaited]]:
    """Give the state of a job that has not ended, and the sites that it waits for."""
    if job is None:
        return "waiting", []
    own, news = jobs.site.name, jobs.news_of(job)
    # What this site knows of itself is newer than P1's word.
    awaited = [each for each in (news.awaited if news else []) if each.site != own]
    if job.progress.doing != "ready":
        awaited.append(Awaited(site=own, doing=job.progress.doing))
    is_held_up = any(each.doing != "computing" for each in awaited)
    if job.attempt is not None and (news is None or news.running or not is_held_up):
        return "running", awaited
    return "waiting" if is_held_up or news is None else "queued", awaited

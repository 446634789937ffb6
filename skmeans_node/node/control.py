"""What a site's own people can ask of their node. `by` is the person's name, for the audit log.

The caller has checked who they are, and that their role allows it.
"""

import datetime
import re
from pathlib import Path

from skmeans_node.node.accounts import allowance
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.peers.offers import catalogue
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.node.store.labels import check_labels
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.views import Catalogue

_MOST_NAMED = 5


class UnknownJob(SkmeansError):
    pass


async def datasets(jobs: Jobs) -> Catalogue:
    site = jobs.site
    return catalogue(site.name, site.roster, await jobs.inquiries.gather(site.roster.names))


def submit(jobs: Jobs, spec: JobSpec, by: str) -> str:
    return jobs.submit(spec, by)


def record(jobs: Jobs, job_id: str) -> JobRecord:
    """The start of an id is enough, if no other job's starts so."""
    if (found := jobs.record(job_id)) is not None:
        return found
    if re.fullmatch("[0-9a-f]+", job_id) and (ids := jobs.site.store.ids_starting(job_id, _MOST_NAMED)):
        if ids[1:]:
            raise SkmeansError(f"several jobs start with '{job_id}', such as {', '.join(ids)}; give more of the id")
        return record(jobs, ids[0])
    if jobs.site.store.deleted_outcome(job_id) is not None:
        raise UnknownJob(f"job {job_id} was deleted at this site; the audit log still has its entries")
    raise UnknownJob(f"this site knows no job '{job_id}'; `skmeans status` lists the latest")


def approve(jobs: Jobs, job_id: str, by: str) -> None:
    """Of a job that is held for its columns' units, it confirms those."""
    _waiting_job(jobs, job_id).accept(by)


def deny(jobs: Jobs, job_id: str, reason: str | None, by: str) -> None:
    jobs.deny(_waiting_job(jobs, job_id), reason, by)


def cancel(jobs: Jobs, job_id: str, by: str) -> None:
    jobs.cancel(_open_job(jobs, job_id), by)


def renew(jobs: Jobs, dataset: str, by: str) -> None:
    if dataset not in jobs.site.machine.datasets():
        raise SkmeansError(f"this site offers no dataset named '{dataset}'")
    allowance.renew(jobs.site.store, jobs.site.audit, dataset, by)
    jobs.allowance_changed()


def delete(jobs: Jobs, job_id: str, by: str) -> None:
    """At this site only. What the job was charged, and that its repeat is free, are kept apart from it."""
    found, site = record(jobs, job_id), jobs.site
    job_id = found.job.id
    if found.outcome is None:
        raise SkmeansError(f"job {job_id} has not ended; end it first with `skmeans cancel {job_id}`")
    if site.store.job(job_id) != found or not found.settled:
        raise SkmeansError(
            f"the end of job {job_id} is not yet confirmed by its coordinator and stored; try again later"
        )
    with site.store.transaction():
        site.audit.append("deleted", job=job_id, by=by)
        site.store.delete(found)
    site.store.db.forget()
    site.changes.note()


def delete_older_than(jobs: Jobs, days: float, most: int) -> None:
    cutoff = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)
    for job_id in jobs.site.store.ended_before(cutoff, most):
        delete(jobs, job_id, by="keep_days")


def attestation(jobs: Jobs, job_id: str) -> Attestation:
    found = record(jobs, job_id)
    if not isinstance(found.outcome, Attestation):
        raise SkmeansError(f"job {job_id} has no result: it is {found.state}")
    return found.outcome


def model(jobs: Jobs, job_id: str, at: int) -> str | None:
    """As JSON. The recommended one is first."""
    return jobs.site.store.model(attestation(jobs, job_id).job, at)


def round_of(jobs: Jobs, job_id: str, at: int) -> tuple[bytes, bytes] | None:
    return jobs.site.store.round(attestation(jobs, job_id).job, at)


def check_rounds(jobs: Jobs, job_id: str) -> None:
    """Before they are sent as a stream, which could only break off."""
    whole_id, store = attestation(jobs, job_id).job, jobs.site.store
    for at in range(store.count_rounds(whole_id)[1]):
        store.round(whole_id, at)


def labels_file(jobs: Jobs, job_id: str) -> Path:
    """It reads the whole file once, to check it."""
    path = jobs.site.store.labels_file(attestation(jobs, job_id).job)
    if not path.exists():
        raise SkmeansError(f"this site has no labels of job {job_id}: there is no file {path}")
    check_labels(path, record(jobs, job_id).labels_checksum)
    return path


def _open_job(jobs: Jobs, job_id: str) -> OpenJob:
    if (job_id := record(jobs, job_id).job.id) not in jobs.open:
        raise SkmeansError(f"job {job_id} has ended already ({record(jobs, job_id).state})")
    return jobs.open[job_id]


def _waiting_job(jobs: Jobs, job_id: str) -> OpenJob:
    job = _open_job(jobs, job_id)
    if not job.awaits_steward:
        raise SkmeansError(f"job {job_id} is not waiting for this site's approval; `skmeans cancel` ends it")
    return job

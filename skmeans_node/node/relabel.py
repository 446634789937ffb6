"""What a finished job's labels need of the site's table as it is now. No other site hears of it."""

import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from skmeans_node import files
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.node import control
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.rows import Rows
from skmeans_node.node.store.labels import write_labels
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model, model_for

T = TypeVar("T")


async def are_stale(jobs: Jobs, job_id: str) -> bool:
    """Whether the labels go by row numbers, and the table is no longer known to be the one that they count."""
    record = control.record(jobs, job_id)
    try:
        with pa.OSFile(str(jobs.site.store.labels_file(record.job.id))) as file:
            has_ids = pa.types.is_string(pa.ipc.open_stream(file).schema.types[0])
    except (OSError, pa.ArrowException):
        return False  # fetching them says what is wrong
    try:
        return not has_ids and await _with_rows(jobs, job_id, lambda rows: rows.digest != record.data_digest)
    except SkmeansError:
        return True


async def labels_for(jobs: Jobs, job_id: str, k: int) -> Path:
    """Under the job's model for k, in a new file that the caller removes. The store clears it away after a crash."""
    attestation = control.attestation(jobs, job_id)
    texts = (control.model(jobs, job_id, at) for at in range(len(attestation.models)))
    model = model_for([Model.model_validate_json(text) for text in texts if text], k)
    if not (model.has_labels_for(jobs.site.name) and disclosure_of(model).has_whole_rows):
        raise SkmeansError(f"this site holds no whole rows of job {job_id}, so it cannot label them anew")
    path = jobs.site.store.labels_file(attestation.job).with_name(f".{uuid.uuid4().hex}{files.PARTIAL_SUFFIX}")
    await _with_rows(jobs, job_id, lambda rows: write_labels(path, rows, model))
    return path


async def _with_rows(jobs: Jobs, job_id: str, work: Callable[[Rows], T]) -> T:
    machine, name = jobs.site.machine, control.record(jobs, job_id).job.spec.dataset
    if (dataset := machine.datasets().get(name)) is None:
        raise SkmeansError(f"this site no longer offers '{name}'; label a file with `skmeans predict`")

    def load_and_work() -> T:
        with closing(machine.load(name, dataset, lambda _: None)) as rows:
            return work(rows)

    with closing(machine.worker()) as worker:
        return await worker.run(load_and_work)

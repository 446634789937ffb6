"""The routes that give a finished job's files, and the parts from which a client writes the same files itself."""

import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

import msgpack
from anyio import from_thread, to_thread
from fastapi import APIRouter, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from skmeans_node.report.output import Writer, result_files, result_name
from skmeans_node.report.result import Result
from skmeans_node.report.site_reading import dataset_of, for_other_rows
from skmeans_node.service.errors import NotFound
from skmeans_node.service.holder import ServiceHolder, open_labels
from skmeans_node.service.http.gate import Anyone, LabelHolder, Service, require_labels
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.users import User
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.model import Model
from skmeans_node.spec.views import Holding

router = APIRouter(prefix="/jobs/{job_id}", tags=["results"])

_CHUNK_BYTES = 2**20
_TYPES = {
    ".csv": "text/csv",
    ".html": "text/html",
    ".json": "application/json",
    ".jsonl": "application/jsonl",
    ".svg": "image/svg+xml",
    ".toml": "application/toml",
}
# A report holds other sites' text. It is escaped, and beyond that may run and load nothing.
_REPORT_POLICY = (
    "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


class _Download(StreamingResponse):
    """It closes its file however the response ends. A generator would wait for the collector if the client left."""

    def __init__(self, file: IO[bytes], media_type: str, headers: dict[str, str]) -> None:
        self._file, n_bytes = file, file.seek(0, os.SEEK_END)
        file.seek(0)
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        super().__init__(chunks, headers=headers | {"Content-Length": str(n_bytes)}, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


@router.get("/files")
async def file_names(job_id: str, service: Service, user: Anyone, k: int | None = None) -> list[str]:
    """The names of the files that this credential may fetch. With `k`, those of that model of the job."""
    return list(await _files(service, job_id, k, user, with_rows=user.labels))


@router.get("/files/{name:path}", response_class=Response)
async def file(job_id: str, name: str, service: Service, user: Anyone, k: int | None = None) -> Response:
    """One of the files that `skmeans result` writes, such as `report.html` or `labels/SITE.csv`. `k` is its -k."""
    writers = await _files(service, job_id, k, user, with_rows=user.labels)
    if name not in writers:
        if name in await _files(service, job_id, k, user, with_rows=True):
            require_labels(user)
        raise NotFound(f"job {job_id} has no file named '{name}'; it has {', '.join(writers)}")
    path, other_k = PurePosixPath(name), None if k is None or k == service.ks_of(job_id)[0] else k
    saved_as = "-".join([result_name(service.record(job_id).job.id, other_k), *path.parts])
    headers = {
        "Content-Disposition": f'{"inline" if path.suffix == ".html" else "attachment"}; filename="{saved_as}"',
        "Content-Security-Policy": _REPORT_POLICY,
    }
    # Through a file, since labels can be larger than the memory, and a failure must come before the first byte.
    with ExitStack() as on_failure:
        written = on_failure.enter_context(tempfile.TemporaryFile(dir=service.folder.private("scratch")))
        await to_thread.run_sync(writers[name], written)
        download = _Download(written, _TYPES.get(path.suffix, "text/plain"), headers)
        on_failure.pop_all()
    return download


@router.get("/result")
async def result(job_id: str, service: Service, user: Anyone) -> Holding:
    """The models as this site stored them, and every site's signature."""
    return service.holding(job_id, user.labels)


@router.get("/reading")
async def reading(job_id: str, service: Service) -> dict[str, Any] | None:
    """The `missing` and `rename` with which this site reads the model's columns, if it still offers the dataset."""
    model = Model.model_validate_json(service.holding(job_id, False)["models"][0])
    with suppress(ConfigError):
        return for_other_rows(model, dataset_of(model, service.folder))
    return None


@router.get("/rounds", response_class=Response)
async def rounds(job_id: str, service: Service, user: LabelHolder) -> Response:
    """The transcript as it is stored: a MessagePack pair of question and totals for each round."""
    stored = service.checked_rounds(job_id)

    async def stream() -> AsyncIterator[bytes]:  # a coroutine, so that the store is read on the loop
        for record in stored:
            yield msgpack.packb(record)

    return StreamingResponse(stream(), media_type="application/vnd.msgpack")


@router.get("/stale")
async def stale(job_id: str, service: Service, user: LabelHolder) -> bool:
    """Whether this site's labels go by the row numbers of a table that has changed since."""
    return await service.labels_are_stale(job_id)


@router.get("/labels", response_class=Response)
async def labels(job_id: str, service: Service, user: LabelHolder, k: int | None = None) -> Response:
    """This site's labels with their ids, as an Arrow stream. With `k`, the table is labelled now, by that model."""
    stored = open_labels(await service.labels_file(job_id, user.name, k))
    return _Download(stored, "application/vnd.apache.arrow.stream", {})


async def _files(service: NodeService, job_id: str, k: int | None, user: User, *, with_rows: bool) -> dict[str, Writer]:
    """The writers block, so they run on a thread, and ask the node's loop for what they need."""

    def ask(question: Callable[[NodeService], object]) -> Any:
        return from_thread.run(service.answer, question)

    if k is not None and k not in (ks := service.ks_of(job_id)):
        raise NotFound(f"job {job_id} has no model for k = {k}, only for k = {', '.join(map(str, sorted(ks)))}")
    holder = ServiceHolder(ask, user.name, with_rows)
    return await to_thread.run_sync(lambda: result_files(Result.fetch(job_id, [holder], k=k)))

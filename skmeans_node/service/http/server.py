"""Serving HTTP on the node's loop: the application, with its routes behind the gate, and its connections.

uvicorn speaks the protocol. Connections come through the node's own listener, so those that show no credential are
bounded in number and in time, as on the port for other sites.
"""

import asyncio
import gc
import json
import socket
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from cryptography import x509
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from skmeans_node import files
from skmeans_node.crypto.identity import pem_of
from skmeans_node.log import log
from skmeans_node.net.listener import Listener
from skmeans_node.node.peers.messages import explain
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.site import Tasks
from skmeans_node.service.console import job_page, pages, signing_in, study
from skmeans_node.service.console.drafts import Drafts
from skmeans_node.service.errors import OptionError, RequestError
from skmeans_node.service.http import address, results, routes
from skmeans_node.service.http.certificate import (
    certificate_files,
    expiry_notice,
    read_certificate,
    renew_own,
    tls_context,
)
from skmeans_node.service.http.gate import SESSION_SECONDS, TICKET_SECONDS, Gate, Passes, error_response
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.options import plain_cause, request_schema
from skmeans_node.service.users import read_users
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.urls import join_url

_SCHEMAS = "#/components/schemas/{model}"
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "string", "description": "The cause, then the likely fix."},
        "fields": {"type": "object", "additionalProperties": {"type": "string"}},
    },
}
_LOOKING_SECONDS = 1.0  # between looks at the files of users and of the certificate
_COLLECTED_BYTES = 2**23


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        described = get_openapi(title=self.title, version=self.version, routes=self.routes)
        job_request, components = request_schema(_SCHEMAS), described["components"]
        components["schemas"] |= job_request.pop("$defs") | {"JobRequest": job_request, "Error": _ERROR}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}


def _make_app(service: NodeService, hosts: Collection[str], public_url: str | None) -> FastAPI:
    error = {"application/json": {"schema": {"$ref": _SCHEMAS.format(model="Error")}}}
    app = _App(
        title="skmeans node",
        version=version("skmeans-node"),
        docs_url=None,  # both pages load their scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"4XX": {"description": "Refused", "content": error}},
        exception_handlers={HTTPException: _refused, RequestValidationError: _malformed},
    )
    app.state.service = service
    app.state.tickets, app.state.sessions = Passes(TICKET_SECONDS), Passes(SESSION_SECONDS)
    app.state.drafts, app.state.error_page = Drafts(), signing_in.error_page
    app.add_middleware(Gate, service=service, hosts=hosts, public_url=public_url, sessions=app.state.sessions)
    for router in (routes.site_router, routes.collections_router, routes.jobs_router, results.router):
        app.include_router(router, prefix="/api/v1")
    app.include_router(routes.monitoring_router)
    for router in (signing_in.router, pages.router, job_page.router, study.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("skmeans_node.service.console", "static")]))
    return app


async def _refused(request: Request, error: HTTPException) -> Response:
    refusal = RequestError(error.detail.lower())
    refusal.status = error.status_code
    return await error_response(request, refusal)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    fields = {".".join(map(str, each["loc"][1:])) or "body": plain_cause(each) for each in error.errors()[:5]}
    if isinstance(error.body, bytes):
        fields = {"body": "send a JSON object, with the header `Content-Type: application/json`"}
    return await error_response(request, OptionError("; ".join(map(": ".join, fields.items())), fields))


class _AdmittedHttp(H11Protocol):
    """A request's state has `trust`, for the application to call once it has seen a credential."""

    def __init__(self, config: Config, shared: ServerState) -> None:
        self.settled = asyncio.Event()
        super().__init__(config, shared, {"trust": self.settled.set})

    def connection_lost(self, exc: Exception | None) -> None:
        self.settled.set()
        super().connection_lost(exc)

    def close(self) -> None:
        if self.transport is not None:
            self.transport.abort()


class _Collecting:
    """A request that breaks off or is refused leaves its body in reference cycles, among the frames of its error.

    Python collects those by the number of objects, and never by their size.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._n_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_counted() -> Message:
            message = await receive()
            self._n_bytes += len(message.get("body", b""))
            return message

        try:
            await self._app(scope, receive_counted, send)
        finally:
            if self._n_bytes > _COLLECTED_BYTES:
                self._n_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)


@asynccontextmanager
async def serving(app: ASGIApp, sock: socket.socket, context: ssl.SSLContext) -> AsyncIterator[Listener]:
    config = Config(_Collecting(app), ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False)
    config.load()
    shared = ServerState()

    async def admit(connection: _AdmittedHttp) -> None:
        await connection.settled.wait()

    listener = Listener(sock, context, admit, lambda: _AdmittedHttp(config, shared))
    try:
        yield listener
    finally:
        await listener.close()
        for connection in list(shared.connections):
            connection.transport.abort()
        for task in shared.tasks:
            task.cancel()


@asynccontextmanager
async def serving_api(service: NodeService) -> AsyncIterator[None]:
    folder, config = service.folder, read_config(service.folder)
    with address.listening_socket(folder, config) as sock:
        host, port = sock.getsockname()[:2]
        endpoint = {"url": join_url(address.EVERY_INTERFACE.get(host, host), port), "port": port}
        paths = certificate_files(folder, config)
        app = _make_app(service, address.host_names(folder, config), config.control_url)

        def publish() -> x509.Certificate:
            served = read_certificate(paths[0])
            files.write(folder.endpoint, json.dumps(endpoint | {"certificate": pem_of(served)}), files.PUBLIC)
            return served

        async def follow_certificate(served: x509.Certificate, chain: bytes) -> None:
            """Until a new one can be used, such as while its key is still the old one, the earlier one is served."""
            while True:
                try:
                    renew_own(folder, config)
                    if (found := paths[0].read_bytes()) != chain:
                        listener.context, served, chain = tls_context(*paths), publish(), found
                        log("certificate loaded", until=served.not_valid_after_utc.date().isoformat())
                    notice = expiry_notice(served, is_own=config.control_certificate is None)
                except (SkmeansError, OSError) as error:
                    notice = f"the earlier certificate is still served: {explain(error)}"
                service.give_notice("certificate", notice)
                await asyncio.sleep(_LOOKING_SECONDS)

        read_certificate(paths[0])  # it names what is wrong with the file
        chain = paths[0].read_bytes()
        async with serving(app, sock, tls_context(*paths)) as listener:
            tasks = Tasks()
            tasks.spawn(follow_certificate(publish(), chain))
            tasks.spawn(_note_users(service))
            try:
                yield
            finally:
                tasks.cancel()
                folder.endpoint.unlink(missing_ok=True)


async def _note_users(service: NodeService) -> None:
    """`skmeans user` changes a file, also while the node is stopped. The audit log learns of it here."""
    noted = None
    while True:
        with suppress(SkmeansError):  # a request that needs the file says what is wrong with it
            if (users := read_users(service.folder)) != noted:
                audit, listed = service.jobs.site.audit, [user.model_dump(exclude={"sha256"}) for user in users]
                if audit.last("users").get("users", []) != listed:
                    audit.append("users", users=listed)
                noted = users
        await asyncio.sleep(_LOOKING_SECONDS)

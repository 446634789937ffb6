"""Serving HTTP on the node's loop: the application, with its routes behind the gate, and its connections.

uvicorn speaks the protocol. Connections come through the node's own listener, so those that show no credential are
bounded in number and in time, as on the port for other sites.
"""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from skmeans_node import files
from skmeans_node.net.listener import Listener
from skmeans_node.node.settings.config import read_config
from skmeans_node.service.console import job_page, pages, signing_in, study
from skmeans_node.service.console.drafts import Drafts
from skmeans_node.service.errors import OptionError, RequestError
from skmeans_node.service.http import address, results, routes
from skmeans_node.service.http.gate import SESSION_SECONDS, TICKET_SECONDS, Gate, Passes, error_response
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.options import request_schema
from skmeans_node.service.users import read_users
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ConfigError, SkmeansError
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
_USERS_SECONDS = 1.0


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        described = get_openapi(title=self.title, version=self.version, routes=self.routes)
        job_request, components = request_schema(_SCHEMAS), described["components"]
        components["schemas"] |= job_request.pop("$defs") | {"JobRequest": job_request, "Error": _ERROR}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}


def _make_app(service: NodeService, hosts: Collection[str]) -> FastAPI:
    error = {"application/json": {"schema": {"$ref": _SCHEMAS.format(model="Error")}}}
    app = _App(
        title="skmeans node",
        version=version("skmeans-node"),
        docs_url=None,  # both pages load their scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        max_body_size=limits.MAX_FRAME_BYTES,
        responses={"4XX": {"description": "Refused", "content": error}},
        exception_handlers={HTTPException: _refused, RequestValidationError: _malformed},
    )
    app.state.service = service
    app.state.tickets, app.state.sessions = Passes(TICKET_SECONDS), Passes(SESSION_SECONDS)
    app.state.drafts, app.state.error_page = Drafts(), signing_in.error_page
    app.add_middleware(Gate, service=service, hosts=hosts, sessions=app.state.sessions)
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
    fields = {".".join(map(str, each["loc"][1:])) or "body": each["msg"] for each in error.errors()[:5]}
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


@asynccontextmanager
async def serving(app: ASGIApp, sock: socket.socket, context: ssl.SSLContext) -> AsyncIterator[None]:
    config = Config(app, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False)
    config.load()
    shared = ServerState()

    async def admit(connection: _AdmittedHttp) -> None:
        await connection.settled.wait()

    listener = Listener(sock, context, admit, lambda: _AdmittedHttp(config, shared))
    try:
        yield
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
        certificate_file, key_file = address.certificate_files(folder, config)
        certificate = address.read_certificate(certificate_file)
        app = _make_app(service, address.host_names(folder, config))
        async with serving(app, sock, tls_context(certificate_file, key_file)):
            host, port = sock.getsockname()[:2]
            url = join_url(address.EVERY_INTERFACE.get(host, host), port)
            endpoint = {"url": url, "port": port, "certificate": certificate}
            files.write(folder.endpoint, json.dumps(endpoint), files.PUBLIC)
            noting = asyncio.create_task(_note_users(service))
            try:
                yield
            finally:
                noting.cancel()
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
        await asyncio.sleep(_USERS_SECONDS)


def tls_context(certificate_file: Path, key_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate_file, key_file, password="")  # a daemon must not ask at the terminal
    except OSError:
        raise ConfigError(
            f"cannot use {key_file} for the HTTP API; it must be the key of {certificate_file}, in PEM form, "
            "readable by the node and with no passphrase"
        ) from None
    return context

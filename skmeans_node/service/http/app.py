"""The application: its routes behind the gate, and their OpenAPI description."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from skmeans_node.service.errors import OptionError, RequestError
from skmeans_node.service.http import monitoring, results, routes
from skmeans_node.service.http.console import pages, study
from skmeans_node.service.http.console.rendering import error_page
from skmeans_node.service.http.gate import SESSION_SECONDS, TICKET_SECONDS, Gate, Passes, error_response
from skmeans_node.service.job_request import request_schema
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec import limits

_SCHEMAS = "#/components/schemas/{model}"
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "string", "description": "The cause, then the likely fix."},
        "fields": {"type": "object", "additionalProperties": {"type": "string"}},
    },
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        described = get_openapi(title=self.title, version=self.version, routes=self.routes)
        job_request, components = request_schema(_SCHEMAS), described["components"]
        components["schemas"] |= job_request.pop("$defs") | {"JobRequest": job_request, "Error": _ERROR}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}


def make_app(service: NodeService, hosts: Collection[str]) -> FastAPI:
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
    app.state.error_page = error_page
    app.add_middleware(Gate, service=service, hosts=hosts, sessions=app.state.sessions)
    for router in (routes.site_router, routes.collections_router, routes.jobs_router, results.router):
        app.include_router(router, prefix="/api/v1")
    app.include_router(monitoring.router)
    for router in (pages.sign_in_router, pages.router, study.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("skmeans_node.service.http.console", "static")]))
    return app


async def _refused(request: Request, error: HTTPException) -> Response:
    refusal = RequestError(error.detail.lower())
    refusal.status = error.status_code
    return error_response(request, refusal)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    fields = {".".join(map(str, each["loc"][1:])) or "body": each["msg"] for each in error.errors()[:5]}
    if isinstance(error.body, bytes):
        fields = {"body": "send a JSON object, with the header `Content-Type: application/json`"}
    return error_response(request, OptionError("; ".join(map(": ".join, fields.items())), fields))

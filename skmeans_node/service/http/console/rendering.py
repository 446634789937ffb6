"""Templates to responses. Everything is escaped, and a page may load only the console's own style and script."""

from typing import Any

from fastapi import Request
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from skmeans_node.report.views import describe
from skmeans_node.spec.views import OPEN_STATES, awaits_approval_at

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_TEMPLATES = Environment(
    loader=PackageLoader("skmeans_node.service.http.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(describe=describe, awaits_approval_at=awaits_approval_at, OPEN_STATES=OPEN_STATES)
_TEMPLATES.tests["of_one_k"] = lambda file_name: file_name.startswith(("models/", "profiles/"))


def page(request: Request, template: str, status_code: int = 200, **context: Any) -> Response:
    user = getattr(request.state, "user", None)
    site = request.app.state.desk.site if user else None
    text = _TEMPLATES.get_template(template).render(user=user, site=site, path=request.scope["path"], **context)
    return HTMLResponse(text.encode(errors="replace"), status_code, {"Content-Security-Policy": _POLICY})


def error_page(request: Request, status_code: int, message: str) -> Response:
    return page(request, "sign_in.html" if status_code == 401 else "error.html", status_code, message=message)


def see(path: str) -> Response:
    return RedirectResponse(path, 303)

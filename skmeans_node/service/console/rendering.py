"""Templates to responses. Everything is escaped, and a page may load only the console's own style and script."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from skmeans_node.content.numbers import capitalised
from skmeans_node.log import timestamp
from skmeans_node.report.views import describe, submitter_of
from skmeans_node.service.console.drafts import drafts_of
from skmeans_node.service.console.form import in_forms_words
from skmeans_node.spec.views import OPEN_STATES, JobView, SiteView, awaits_approval_at

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def _describe(job: JobView) -> str:
    """A denial is in a steward's own words, and names no option."""
    return in_forms_words(describe(job)) if job["option"] else describe(job)


_TEMPLATES = Environment(
    loader=PackageLoader("skmeans_node.service.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    describe=_describe, submitter_of=submitter_of, awaits_approval_at=awaits_approval_at, OPEN_STATES=OPEN_STATES
)
_TEMPLATES.filters["opening"] = capitalised
_TEMPLATES.tests["of_one_k"] = lambda file_name: file_name.startswith(("models/", "profiles/"))
_MOST_DRAWN = 16  # the table beside the picture has them all
_MIDDLE = complex(210, 135)
_RADIUS = 92
_CLEARANCE = 17  # between a site's centre and the end of a link
_LONGEST_LABEL = 13


def page(request: Request, template: str, status_code: int = 200, **context: Any) -> Response:
    user = getattr(request.state, "user", None)
    site = request.app.state.service.site if user else None
    context |= {"user": user, "site": site, "path": request.scope["path"], "draft": drafts_of(request).find(request)}
    text = _TEMPLATES.get_template(template).render(now=timestamp(), **context)
    return HTMLResponse(text.encode(errors="replace"), status_code, {"Content-Security-Policy": _POLICY})


def see(path: str) -> Response:
    return RedirectResponse(path, 303)


@dataclass(frozen=True)
class Dot:
    site: SiteView
    at: complex
    label: str
    label_at: complex
    anchor: str


@dataclass(frozen=True)
class Arrow:
    kind: str  # direct, relayed, down or unknown
    start: complex
    end: complex


@dataclass(frozen=True)
class RingPicture:
    dots: list[Dot]
    arrows: list[Arrow]


def link_state(site: SiteView, sites: Sequence[SiteView]) -> str:
    """Give the state of the hop from a site to its successor."""
    ends = {each["state"] for each in sites if each["name"] in (site["name"], site["successor"])}
    return site["hop"] or ("down" if "down" in ends else "unknown")


def ring_picture(sites: Sequence[SiteView]) -> RingPicture | None:
    """Place the sites clockwise, with the coordinator at the top. `templates/parts.html` draws them."""
    if len(sites) > _MOST_DRAWN:
        return None
    dots = {}
    for position, site in enumerate(sites):
        outward, name = cmath.rect(1, math.tau * position / len(sites) - math.pi / 2), site["name"]
        anchor = "middle" if abs(outward.real) < 0.1 else "start" if outward.real > 0 else "end"
        label = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
        dots[name] = Dot(site, _MIDDLE + _RADIUS * outward, label, _MIDDLE + (_RADIUS + 24) * outward, anchor)
    arrows = []
    for site in sites:
        if way := (end := dots[site["successor"]].at) - (start := dots[site["name"]].at):
            step = _CLEARANCE * way / abs(way)
            aside = -0.3j * step if len(sites) == 2 else 0  # or the two hops would lie on each other
            arrows.append(Arrow(link_state(site, sites), start + step + aside, end - step + aside))
    return RingPicture(list(dots.values()), arrows)

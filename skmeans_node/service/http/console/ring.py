"""Where the picture of a ring has its sites and links. `templates/parts.html` draws them."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from skmeans_node.spec.views import SiteView

_MOST_DRAWN = 16  # the table beside the picture has them all
_MIDDLE = complex(210, 135)
_RADIUS = 92
_CLEARANCE = 17  # between a site's centre and the end of a link
_LONGEST_LABEL = 13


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
    """Of the hop from a site to its successor."""
    ends = {each["state"] for each in sites if each["name"] in (site["name"], site["successor"])}
    return site["hop"] or ("down" if "down" in ends else "unknown")


def ring_picture(sites: Sequence[SiteView]) -> RingPicture | None:
    """Clockwise, with the coordinator at the top."""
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
            aside = -0.3j * step * (len(sites) == 2)  # or the two hops would lie on each other
            arrows.append(Arrow(link_state(site, sites), start + step + aside, end - step + aside))
    return RingPicture(list(dots.values()), arrows)

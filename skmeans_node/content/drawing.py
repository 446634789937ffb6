"""A figure as lines, areas and texts. Each mark carries its own look, so that it can be saved as a file too."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

INK, QUIET, GRID = "#1d2530", "#566170", "#e6eaef"

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Mark:
    tag: str  # of SVG, like the attributes
    attributes: dict[str, str | float | None]
    text: str = ""


@dataclass
class Drawing:
    width: float
    height: float
    left: float = 0  # where it starts; `width` is counted from 0
    marks: list[Mark] = field(default_factory=list)

    def line(self, points: Points, color: str, *, width: float = 1, dashes: str = "") -> None:
        look = {"fill": "none", "stroke": color, "stroke-dasharray": dashes or None}
        self.marks.append(Mark("polyline", {"points": _listed(points), "stroke-width": width, **look}))

    def area(self, points: Points, color: str, opacity: float = 0.15) -> None:
        self.marks.append(Mark("polygon", {"points": _listed(points), "fill": color, "fill-opacity": opacity}))

    def square(self, x: float, y: float, color: str) -> None:
        self.marks.append(Mark("rect", {"x": f"{x - 4:g}", "y": f"{y - 4:g}", "width": 8, "height": 8, "fill": color}))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: Literal["start", "middle", "end"] = "start",
        *,
        size: int = 12,
        color: str = INK,
        is_bold: bool = False,
        is_upright: bool = False,
    ) -> None:
        # As a style, or the report's own style sheet would win.
        style = f"font-size:{size}px;fill:{color};font-weight:{'bold' if is_bold else 'normal'}"
        turn = f"rotate(-90 {x} {y})" if is_upright else None
        self.marks.append(
            Mark("text", {"x": x, "y": y, "text-anchor": anchor, "style": style, "transform": turn}, text)
        )


def _listed(points: Points) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)

"""A map of the clusters, drawn from totals."""

import math
from collections.abc import Iterator

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.report.components import Plane, plane_of
from skmeans_node.report.page import Context, Page

_WIDTH, _MOST_HEIGHT, _FEWEST_HEIGHT, _MARGIN = 880, 520, 260, 40
_HALF_OF_THE_ROWS = math.sqrt(2 * math.log(2))  # standard deviations, in a bell-shaped cluster
_MOST_ARROWS = 8
_MOST_NUMBERED = 40
_LETTER, _LINE = 6.2, 14  # a label's size


def context(page: Page) -> Context | None:
    if (plane := plane_of(page.profile)) is None:
        return None
    places, (radii, angle) = plane.places, _ovals(page, plane)
    turned = np.abs([[math.cos(angle), math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    reach = np.sqrt(np.square(radii) @ np.square(turned))
    low, high = np.minimum((places - reach).min(axis=0), 0), np.maximum((places + reach).max(axis=0), 0)
    zoom = float(((np.array([_WIDTH, _MOST_HEIGHT]) - 2 * _MARGIN) / np.maximum(high - low, 1e-9)).min())
    size = np.array([_WIDTH, max(_FEWEST_HEIGHT, round((high - low)[1] * zoom) + 2 * _MARGIN)])
    origin = size / 2 - (low + high) / 2 * [zoom, -zoom]
    return {
        "size": size.tolist(),
        "origin": origin.round(1).tolist(),
        "clusters": list(
            zip(
                plane.clusters,
                (origin + places * [zoom, -zoom]).round(1).tolist(),
                (radii * zoom).round(1).tolist(),
                strict=True,
            )
        ),
        "angle": round(-math.degrees(angle), 1),
        "is_numbered": len(places) <= _MOST_NUMBERED,
        "arrows": list(_arrows(plane, origin, size)),
        "explained": plane.explained.tolist(),
        "is_pooled": plane.within is not None,
        "n_columns": len(plane.columns),
        "is_cut": len(plane.columns) < len(page.model.columns),
    }


def _ovals(page: Page, plane: Plane) -> tuple[Floats, float]:
    """Each cluster's two half axes, and the angle that they share. A cluster's own radius sets its size."""
    if plane.within is None:
        return np.zeros_like(plane.places), 0.0
    variances, directions = np.linalg.eigh(plane.within)
    sizes, radii = np.ones(len(plane.clusters)), page.model.radii
    if radii and page.model.sizes and any(radii):
        sizes = np.array(radii)[plane.clusters] / math.sqrt(np.average(np.square(radii), weights=page.model.sizes))
    half_axes = _HALF_OF_THE_ROWS * np.outer(sizes, np.sqrt(np.maximum(variances, 0.0)))
    return half_axes, math.atan2(directions[1, 0], directions[0, 0])


def _arrows(plane: Plane, origin: Floats, size: Floats) -> Iterator[tuple[str, list[float], list[float]]]:
    """Of the columns that the plane shows best: each one's name, its tip, and a free place for the name."""
    lengths = np.linalg.norm(plane.loadings, axis=1)
    chosen = np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]
    steps = plane.loadings[chosen] * [1, -1]
    room = np.where(steps > 0, size - origin, origin) - _MARGIN * np.array([2, 0.7])
    steps *= (np.maximum(room, _MARGIN) / np.maximum(np.abs(steps), 1e-9)).min()
    taken: list[tuple[Floats, float]] = []
    for at, step in zip(chosen, steps, strict=True):
        name, down = plane.columns[at][:30], 1 if step[1] > 0 else -1
        half = _LETTER * len(name) / 2
        place = origin + step + [half * step[0] / max(np.linalg.norm(step), 1e-9), 4 + 9 * down]
        place[0] = np.clip(place[0], half, size[0] - half)
        while any((np.abs(place - other) < [half + its_half, _LINE]).all() for other, its_half in taken):
            place[1] += down * _LINE / 2
        taken.append((place, half))
        yield name, (origin + step).round(1).tolist(), place.round(1).tolist()

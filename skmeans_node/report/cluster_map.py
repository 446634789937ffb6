"""A map of the clusters on two principal components, drawn from the centres, spreads and correlations alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.content.blocks import Chart, Section, explanation
from skmeans_node.content.view import ModelView, value_name
from skmeans_node.spec.profile import CorrelationMatrix

_FEWEST_HEIGHT = 260
_HALF_OF_THE_ROWS = math.sqrt(2 * math.log(2))  # standard deviations, in a bell-shaped cluster
_MOST_ARROWS = 8
_MOST_NUMBERED, _DISC = 40, 26  # a number stands in a disc of that width
_LETTER, _LINE = 6.2, 14  # a label's size


class Sheet(NamedTuple):
    width: int
    most_height: int
    margin: int
    longest_name: int  # if one is longer, the lines get letters, and the names stand below


_SHEETS = {"desks": Sheet(880, 520, 40, 30), "phones": Sheet(340, 400, 20, 0)}


@dataclass(frozen=True)
class Plane:
    clusters: list[int]
    places: Floats  # (clusters, 2)
    columns: list[str]
    loadings: Floats  # (columns, 2)
    explained: Floats  # (2,) shares of the variance
    within: Floats | None  # (2, 2) the rows' covariance about their centres; None if only the centres are known


def _plane_of(view: ModelView) -> Plane | None:
    model = view.model
    correlations = _whole(model.profile.correlations) if model.profile and model.profile.correlations else None
    names = correlations.columns if correlations else model.columns
    places = {name: at for at, name in enumerate(model.columns)}
    clusters = view.shown_clusters
    if len(names) < 2 or len(clusters) < (2 if correlations else 3):
        return None
    features = [places[name] for name in names]
    mean, std, scale = (np.array(each)[features] for each in (model.fitted_mean, model.std, model.scale))
    centers = np.nan_to_num((view.features[np.ix_(clusters, features)] - mean) / scale)
    sizes = np.maximum(model.sizes or [1] * len(model.centers), 1)[clusters]
    offsets = (centers - np.average(centers, axis=0, weights=sizes)) * np.sqrt(sizes / sizes.sum())[:, None]
    if correlations is None:
        _, lengths, directions = np.linalg.svd(offsets, full_matrices=False)
        variances = lengths**2
    else:
        matrix = np.array(correlations.matrix)
        variances, columns = np.linalg.eigh(matrix * np.outer(std / scale, std / scale))
        variances, directions = np.maximum(variances[::-1], 0.0), columns.T[::-1]
    if not variances[1] > 1e-9 * variances[0]:
        return None
    axes = directions[:2].T
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])  # so that a rerun does not mirror the map
    within = np.diag(variances[:2]) - (offsets @ axes).T @ (offsets @ axes) if correlations else None
    loadings, explained = axes * np.sqrt(variances[:2]), variances[:2] / variances.sum()
    titles = {  # a cycle's two features are its sine and its cosine
        name: f"{column.name} near {peak:g}"
        for column in model.inputs
        if column.period
        for name, peak in zip(column.feature_names, (column.period / 4, 0), strict=True)
    }
    titles |= {name: f"{name}={value_name(high)}" for name, (_, high) in (model.two_valued or {}).items()}
    return Plane(clusters, centers @ axes, [titles.get(name, name) for name in names], loadings, explained, within)


def _whole(correlations: CorrelationMatrix) -> CorrelationMatrix | None:
    """Without the columns whose correlations are withheld. None if that would be most of them."""
    matrix, kept = np.array(correlations.matrix, np.float64), list(range(len(correlations.columns)))
    while (n_unknown := np.isnan(matrix[np.ix_(kept, kept)]).sum(axis=0)).any():
        del kept[n_unknown.argmax()]
    if len(kept) < max(2, len(matrix) / 2):
        return None
    columns = [correlations.columns[at] for at in kept]
    return CorrelationMatrix(columns=columns, matrix=matrix[np.ix_(kept, kept)].tolist())


def map_section(view: ModelView) -> Section:
    if (plane := _plane_of(view)) is None:
        return Section("cluster_map", "", [])
    shape = {screen: _laid_out(view, plane, sheet) for screen, sheet in _SHEETS.items()}
    if plane.within is None:
        of_what, ovals = " between the centres", ""
        about = (
            "The centres, seen from the side that shows them furthest apart. The correlations were not opened, or "
            "have too much noise, so the axes are the principal components of the centres."
        )
    else:
        of_what, ovals = "", " The ovals share the clusters' average shape."
        part = f", in {len(plane.columns)} of the columns" if len(plane.columns) < len(view.model.columns) else ""
        about = (
            f"The centres on the first two principal components of the pooled rows{part}. An oval would hold half of "
            "a bell-shaped cluster's rows."
        )
    across, up = plane.explained
    caption = (
        f"Across is the first component, with {across:.0%} of the variance{of_what}. Up is the second, with {up:.0%}."
    )
    lines = "A line points to where its column is high. The map is drawn from totals, and shows no row."
    title = "A map of the clusters"
    return Section("cluster_map", title, [explanation(about, lines), Chart("map", shape, title, caption + ovals)])


def _laid_out(view: ModelView, plane: Plane, sheet: Sheet) -> dict[str, object]:
    """It has lines for the columns that the plane shows best."""
    places, (radii, angle) = plane.places, _ovals(view, plane)
    turned = np.abs([[math.cos(angle), math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    reach = np.sqrt(np.square(radii) @ np.square(turned))
    low, high = np.minimum((places - reach).min(axis=0), 0), np.maximum((places + reach).max(axis=0), 0)
    zoom = float(((np.array([sheet.width, sheet.most_height]) - 2 * sheet.margin) / np.maximum(high - low, 1e-9)).min())
    size = np.array([sheet.width, max(_FEWEST_HEIGHT, round((high - low)[1] * zoom) + 2 * sheet.margin)])
    origin = size / 2 - (low + high) / 2 * [zoom, -zoom]
    spots = origin + places * [zoom, -zoom]
    discs = _apart(spots, size) if len(places) <= _MOST_NUMBERED else []
    shown = np.argsort(-np.linalg.norm(plane.loadings, axis=1), kind="stable")[:_MOST_ARROWS]
    names = [plane.columns[at] for at in shown]
    is_lettered = max(map(len, names)) > sheet.longest_name
    labels = list(ascii_uppercase[: len(names)]) if is_lettered else names
    return {
        "size": size.tolist(),
        "origin": origin.round(1).tolist(),
        "clusters": list(zip(plane.clusters, spots.round(1).tolist(), (radii * zoom).round(1).tolist(), strict=True)),
        "angle": round(-math.degrees(angle), 1),
        "has_ovals": plane.within is not None,
        "discs": [disc.round(1).tolist() for disc in discs],
        "arrows": list(_arrows(labels, plane.loadings[shown], origin, size, sheet.margin, discs)),
        "names": list(zip(labels, names, strict=True)) if is_lettered else [],
    }


def _apart(spots: Floats, size: Floats) -> list[Floats]:
    """Places for the clusters' numbers: each on its centre or, if another would cover it, on a spiral round that."""
    turns = np.arange(400)[:, None]
    spiral = 5 * np.sqrt(turns) * np.hstack([np.cos(2.4 * turns), np.sin(2.4 * turns)])
    discs: list[Floats] = []
    for spot in spots:
        places = np.clip(spot + spiral, _DISC / 2, size - _DISC / 2)
        is_free = (np.linalg.norm(places[:, None] - np.reshape(discs, (-1, 2)), axis=2) >= _DISC).all(axis=1)
        discs.append(places[is_free.argmax()])
    return discs


def _ovals(view: ModelView, plane: Plane) -> tuple[Floats, float]:
    """Each cluster's two half axes, and the angle that they share. A cluster's own radius sets its size."""
    if plane.within is None:
        return np.zeros_like(plane.places), 0.0
    variances, directions = np.linalg.eigh(plane.within)
    sizes, radii = np.ones(len(plane.clusters)), view.model.radii
    if radii and view.model.sizes and any(radii):
        sizes = np.array(radii)[plane.clusters] / math.sqrt(np.average(np.square(radii), weights=view.model.sizes))
    half_axes = _HALF_OF_THE_ROWS * np.outer(sizes, np.sqrt(np.maximum(variances, 0.0)))
    return half_axes, math.atan2(directions[1, 0], directions[0, 0])


def _arrows(
    names: list[str], loadings: Floats, origin: Floats, size: Floats, margin: int, discs: list[Floats]
) -> Iterator[tuple[str, list[float], list[float]]]:
    """Each one's name, its tip, and a free place for the name."""
    steps = loadings * [1, -1]
    room = np.where(steps > 0, size - origin, origin) - margin * np.array([2, 0.7])
    steps *= (np.maximum(room, margin) / np.maximum(np.abs(steps), 1e-9)).min()
    taken = [(disc + np.array([0, down]), _DISC / 2) for disc in discs for down in (-2, 10)]
    for name, step in zip(names, steps, strict=True):
        half, down = _LETTER * (len(name) + 1) / 2, 1 if step[1] > 0 else -1
        place = origin + step + [half * step[0] / max(np.linalg.norm(step), 1e-9), 4 + 9 * down]
        place[0] = np.clip(place[0], half, size[0] - half)
        place[1] = np.clip(place[1], _LINE, size[1] - _LINE / 2)
        for _ in range(8 * _MOST_ARROWS):
            if not any((np.abs(place - other) < [half + its_half, _LINE]).all() for other, its_half in taken):
                break
            if not _LINE <= place[1] + down * _LINE / 2 <= size[1] - _LINE / 2:
                down = -down  # it would leave the picture
            place[1] += down * _LINE / 2
        taken.append((place, half))
        yield name, (origin + step).round(1).tolist(), place.round(1).tolist()

"""One site's own rows among the centres, in a private report."""

import math

import numpy as np

from skmeans_node.compute.labels import Predictor
from skmeans_node.report.charts import axis
from skmeans_node.report.page import Context, Page

_MOST_POINTS = 4_000
_WIDTH, _HEIGHT, _MARGIN = 880, 480, 20


def context(page: Page) -> Context | None:
    if (table := page.own_rows) is None:
        return None
    predictor, stride = Predictor(page.model), math.ceil(table.n_rows / _MOST_POINTS)
    cells = np.concatenate([chunk[::stride] for chunk in predictor.plan.cells(table)])
    labels, _ = predictor.nearest(cells)
    cells, labels = cells[labels >= 0], labels[labels >= 0]
    # A missing cell adds nothing to a row's distance, so the row is drawn level with its centre there.
    gap_values = predictor.plan.gap_values
    rows = np.where(np.isnan(cells), predictor.centers[labels] if gap_values is None else gap_values, cells)
    points, centers = predictor.plan.scaled(rows), predictor.plan.scaled(predictor.centers)

    # The plane in which the centres lie furthest apart. Where they span only a line, the rows pick the rest.
    spread = np.concatenate([centers - centers.mean(axis=0), 1e-3 * points / math.sqrt(len(points) or 1)])
    plane = np.zeros((2, spread.shape[1]))
    directions = np.linalg.svd(spread, full_matrices=False)[2][:2]
    plane[: len(directions)] = directions
    across, up = (np.concatenate([centers, points]) @ plane.T).T.tolist()
    x, y = axis(across, _MARGIN, _WIDTH - _MARGIN), axis(up, _HEIGHT - _MARGIN, _MARGIN)
    places = list(zip(map(x, across), map(y, up), strict=True))
    return {
        "width": _WIDTH,
        "height": _HEIGHT,
        "centers": places[: len(centers)],
        "points": list(zip(places[len(centers) :], labels.tolist(), strict=True)),
        "n_rows": table.n_rows,
    }

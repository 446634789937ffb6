"""The section of a private report that plots one site's own rows among the centres."""

import math

import numpy as np

from skmeans_node.compute.reference import nearest
from skmeans_node.report import charts
from skmeans_node.report.predict import Predictor
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table

_MOST_POINTS = 4_000


def own_rows_section(model: Model, table: Table) -> str:
    predictor, stride = Predictor(model), math.ceil(table.n_rows / _MOST_POINTS)
    rows = np.concatenate([chunk[::stride] for chunk in predictor.features(table)])
    labels, _ = nearest(rows, predictor.centers, predictor.scale)
    points, centers = ((each - predictor.mean) / predictor.scale for each in (rows, predictor.centers))

    # The plane in which the centres lie furthest apart. Where they span only a line, the rows pick the rest.
    spread = np.concatenate([centers - centers.mean(axis=0), 1e-3 * points / math.sqrt(len(points))])
    plane = np.zeros((2, spread.shape[1]))
    plane[: spread.shape[1]] = np.linalg.svd(spread, full_matrices=False)[2][:2]
    sample = f"{len(rows):,} of this site's {table.n_rows:,} rows" if stride > 1 else f"This site's {len(rows):,} rows"
    return (
        f"<h2>This site's own rows</h2><p>{sample}, coloured by cluster, seen from the side that shows the "
        f"centres furthest apart.</p><figure>{charts.scatter(points @ plane.T, labels, centers @ plane.T)}</figure>"
    )

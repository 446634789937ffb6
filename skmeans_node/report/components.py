"""The clusters on two principal components, worked out from the centres, spreads and correlations alone."""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.report.profile import Profile, value_name
from skmeans_node.spec.profile import CorrelationMatrix


@dataclass(frozen=True)
class Plane:
    clusters: list[int]
    places: Floats  # (clusters, 2)
    columns: list[str]
    loadings: Floats  # (columns, 2)
    explained: Floats  # (2,) shares of the variance
    within: Floats | None  # (2, 2) the rows' covariance about their centres; None if only the centres are known


def plane_of(profile: Profile) -> Plane | None:
    model = profile.model
    correlations = _whole(model.profile.correlations) if model.profile and model.profile.correlations else None
    names = correlations.columns if correlations else model.columns
    places = {name: at for at, name in enumerate(model.columns)}
    clusters = [at for at in range(len(model.centers)) if at not in profile.blank]
    if len(names) < 2 or len(clusters) < (2 if correlations else 3):
        return None
    features = [places[name] for name in names]
    mean, std, scale = (np.array(each)[features] for each in (model.fitted_mean, model.std, model.scale))
    centers = np.nan_to_num((profile.features[np.ix_(clusters, features)] - mean) / scale)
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

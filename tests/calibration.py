"""Studies in which nothing is to be found, to see whether the profile's tests and intervals keep their rates.

Two columns hold three far groups. Every other column has the same mean, or the same shares, in all of them.
The benchmark uses this too.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from skmeans_node.analyses.profile.csv_file import profile_table
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.methods.registry import view_of
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.groups import as_sites

CLUSTER_SHARES = {"equal": [1 / 3] * 3, "unequal": [0.75, 0.19, 0.06]}
SITE_SHARES = {3: (1, 3, 6), 12: (1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3)}
LEVELS = [f"level {at:02}" for at in range(12)]
LEVEL_SHARES = (shares := 1 / np.arange(1, 13) ** 1.5) / shares.sum()


@dataclass(frozen=True)
class Kind:
    draw: object  # from a generator and each row's group
    mean: float | None
    bounds: tuple[float, float] | None  # for dp
    lowest: float = -np.inf


KINDS = {
    "normal": Kind(lambda rng, group: rng.normal(size=len(group)), 0.0, (-5, 5)),
    "unequal spread": Kind(lambda rng, group: rng.normal(size=len(group)) * (1 + 1.5 * group), 0.0, (-15, 15)),
    "log-normal": Kind(lambda rng, group: rng.lognormal(size=len(group)), np.exp(0.5), (0, 60), 0),
    "Pareto": Kind(lambda rng, group: 1 + rng.pareto(2, len(group)), 2.0, (1, 200), 1),
    "mostly zero": Kind(
        lambda rng, group: (rng.random(len(group)) < 0.1) * rng.lognormal(3, size=len(group)),
        0.1 * np.exp(3.5),
        (0, 600),
        0,
    ),
    "rare flag": Kind(lambda rng, group: 1.0 * (rng.random(len(group)) < 0.02), 0.02, (0, 1), 0),
    "many levels": Kind(lambda rng, group: rng.choice(LEVELS, len(group), p=LEVEL_SHARES), None, None, 0),
}


def null_study(n_rows, n_sites, clusters, privacy, seed, *, n_each, epsilon=None):
    """The profile's lines for `n_each` columns of every kind, with the truth. None if the job stopped for its noise."""
    rng = np.random.default_rng([seed, n_rows, n_sites])
    group = rng.choice(3, n_rows, p=CLUSTER_SHARES[clusters])
    columns = {f"{name} {at}": kind.draw(rng, group) for name, kind in KINDS.items() for at in range(n_each)}
    rows = pd.DataFrame(columns)
    for name in list(rows)[seed % 2 :: 2]:
        rows[name] = rows[name].where(rng.random(n_rows) > 0.1)
    places = np.array([[0, 0], [12, 0], [0, 12]])[group] + rng.normal(size=(n_rows, 2))
    sites = as_sites(pd.concat([rows, pd.DataFrame(places, columns=["x", "y"])], axis=1), SITE_SHARES[n_sites])
    bounds = {name: list(ends) for name in rows if (ends := KINDS[kind_of(name)].bounds)}
    settings = EVERY_CONSENT | {"bounds": bounds | {"x": [-5, 17], "y": [-5, 17]}}
    with Simulation(sites, noise_seed=seed, settings=settings) as simulation:
        ending = simulation.run(3, columns=["x", "y"], profile=list(rows), privacy=privacy, epsilon=epsilon, starts=1)
    if ending.failure and "would swamp" in ending.failure.message:
        return None
    lines = profile_table(view_of(ending.model)).to_pandas().query("column not in ('x', 'y')")
    lines["kind"] = lines.column.map(kind_of)
    of_levels = lines.level.map(dict(zip(LEVELS, LEVEL_SHARES, strict=True)))
    lines["truth"] = of_levels.fillna(lines.kind.map({name: kind.mean for name, kind in KINDS.items()})).astype(float)
    groups = {str(at): own for at, own in rows.groupby(ending.labels)} | {"all": rows}
    pooled = np.array([pooled_interval(groups, line) for line in lines.itertuples()])
    return lines.assign(pooled_low=pooled[:, 0], pooled_high=pooled[:, 1])


def kind_of(column):
    return column.rpartition(" ")[0]


def pooled_interval(groups, line):
    """Student's or Wilson's, on the pooled rows."""
    if np.isnan(line.low) or line.cluster not in groups:
        return np.nan, np.nan
    values = groups[line.cluster][line.column].dropna().to_numpy()
    if (n := len(values)) < 2:
        return np.nan, np.nan
    if line.kind in ("rare flag", "many levels"):
        share, pull = np.mean(values == (1 if line.kind == "rare flag" else line.level)), 1.96**2 / n
        middle, half = (share + pull / 2) / (1 + pull), np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    else:
        middle, half = values.mean(), stats.t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n)
    return middle - half, middle + half


def rates(lines):
    """Of one kind of column."""
    tests = lines[(lines.cluster == "all") & (lines.level.isna() | (lines.level == LEVELS[0]))].p
    published = lines.dropna(subset="low")
    return pd.Series(
        {
            "tests": tests.count(),
            "p < 0.05": (tests.dropna() < 0.05).mean(),
            "p < 0.001": (tests.dropna() < 0.001).mean(),
            "tests withheld": tests.isna().mean(),
            "intervals": len(published),
            "cover": published.truth.between(published.low, published.high).mean(),
            "pooled cover": published.truth.between(published.pooled_low, published.pooled_high).mean(),
            "intervals withheld": lines.low.isna().mean(),
            "out of range": (published.low < KINDS[lines.kind.iloc[0]].lowest).sum(),
        }
    )


def correlation_errors(n_rows, n_sites, privacy, seed, epsilon=None):
    """How far each published correlation is from that of the pooled rows; NaN where it is withheld.

    Half of the columns share a factor. The flags are rare, and the tails long.
    """
    rng, columns, bounds = np.random.default_rng([seed, n_rows]), {}, {}
    shapes = {
        "normal": (lambda z: z, (-6, 6)),
        "log-normal": (np.exp, (0, 100)),
        "Pareto": (lambda z: stats.norm.sf(z) ** -0.5, (0, 500)),
        "mostly zero": (lambda z: (z > 1.3) * np.exp(z), (0, 100)),
        "flag": (lambda z: 1.0 * (z > 0.5), (0, 1)),
        "rare flag": (lambda z: 1.0 * (z > 2.5), (0, 1)),
    }
    factor = rng.normal(size=n_rows)
    for name, (shape, ends) in shapes.items():
        for at, load in enumerate([0, 0.8] if privacy == "dp" else [0, 0, 0.6, 0.9]):
            columns[f"{name} {at}"] = shape(load * factor + np.sqrt(1 - load**2) * rng.normal(size=n_rows))
            bounds[f"{name} {at}"] = list(ends)
    rows, settings = pd.DataFrame(columns), EVERY_CONSENT | {"bounds": bounds}
    with Simulation(as_sites(rows, SITE_SHARES[n_sites]), noise_seed=seed, settings=settings) as simulation:
        ending = simulation.run(describe=True, privacy=privacy, epsilon=epsilon)
    if ending.failure and "would swamp" in ending.failure.message:
        return np.empty(0)
    found = ending.model.description.correlations
    errors = np.abs(np.array(found.matrix, float) - rows[found.columns].corr().to_numpy())
    return errors[np.triu_indices(len(errors), 1)]

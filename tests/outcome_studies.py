"""Made-up studies of outcomes, and what statsmodels finds on their pooled rows. The benchmarks use these too.

Two columns, x and y, hold three far groups, so that every privacy level finds the same clusters.
"""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from skmeans_node.analyses.outcomes.files import outcomes_table, survival_table
from skmeans_node.lab.simulator.simulation import simulate
from tests.groups import as_sites

CENTERS = pd.DataFrame({"x": [0.0, 20, 0], "y": [0.0, 0, 20]})
EVERYTHING = {"survival": "time,died", "outcome": ["relapse", "cost"], "adjust": ["age", "crp", "stage"], "by": "arm"}
KEYS = ["outcome", "model", "term", "level", "cluster"]


def site_shares(n_sites):
    return np.linspace(1, 3, n_sites)


def study(n_rows, n_sites, seed, *, effect=1.0, hazard=0.1, shares=(0.45, 0.35, 0.2), gaps=0.08):
    """Unequal sites with their own risks and mixes, tied times, a skewed covariate with gaps, and a skewed cost.

    With no effect, the outcomes depend on the site and the covariates alone, and the treatment does nothing.
    """
    rng = np.random.default_rng([seed, n_rows, n_sites])
    ends = np.rint(np.cumsum([0, *site_shares(n_sites)]) / site_shares(n_sites).sum() * n_rows).astype(int)
    site = np.repeat(np.arange(n_sites), np.diff(ends))
    tilt = np.linspace(-1, 1, n_sites)[site]
    chances = np.array(shares) * np.exp(np.outer(tilt, [-0.5, 0, 0.5]))
    group = (rng.random(n_rows)[:, None] > np.cumsum(chances / chances.sum(axis=1, keepdims=True), axis=1)).sum(axis=1)
    rows = CENTERS.iloc[group].reset_index(drop=True) + rng.normal(size=(n_rows, 2))
    rows["age"] = np.rint(rng.normal(62 + 3 * effect * group, 11))
    rows["crp"] = rng.lognormal(1.5, 0.8, n_rows).round(1)
    rows["stage"] = rng.choice(["I", "II", "III"], n_rows, p=[0.5, 0.3, 0.2])
    rows["arm"] = rng.choice(["control", "drug"], n_rows)
    risk = 0.5 * tilt + 0.03 * (rows.age - 62) + 0.2 * np.log(rows.crp / 4.5) + 0.4 * (rows.stage == "III")
    risk += effect * (0.3 * group - 0.3 * group * (rows.arm == "drug"))
    lasts, followed = rng.exponential(365 / hazard / np.exp(risk)), np.minimum(rng.uniform(30, 3_000, n_rows), 1_825)
    rows["time"], rows["died"] = np.ceil(np.minimum(lasts, followed)), 1.0 * (lasts <= followed)
    rows["relapse"] = 1.0 * (rng.logistic(size=n_rows) < risk + np.log(hazard * 3.5))
    rows["cost"] = np.rint(1_000 * (rng.lognormal(1, 0.6, n_rows) + risk))
    rows["crp"] = rows.crp.where(rng.random(n_rows) > gaps)
    return rows.assign(site=site, group=group)


def sites_of(rows):
    return as_sites(rows.drop(columns=["site", "group"]), rows.site.value_counts(sort=False).sort_index())


def run(rows, **options):
    """The clusters are the groups, in their order."""
    return simulate(sites_of(rows), **{"init": CENTERS, "columns": ["x", "y"]} | options)


def lines_of(model):
    return outcomes_table(model).to_pandas().fillna({"level": "", "cluster": ""}).set_index(KEYS).sort_index()


def curves_of(model):
    return survival_table(model).to_pandas()


def pooled_lines(rows, *, survival=None, outcome=(), adjust=(), by=None):
    """As `lines_of`, from statsmodels. `rows` has each row's site and group."""
    outcomes = [(name, None) for name in outcome] + ([tuple(survival.split(",")[::-1])] if survival else [])
    models = {"base": [], **({"adjusted": adjust} if adjust else {}), **({"by": [*adjust, by]} if by else {})}
    lines = {}
    for name, time in outcomes:
        for model, columns in models.items():
            kept = rows.dropna(subset=[name, *columns, *([time] if time else [])])
            found = _pooled_model(kept, name, time, [each for each in columns if each != by], model == "by" and by)
            lines |= {(name, model, *key): values for key, values in found.items()}
        if time:
            kept = rows.dropna(subset=[name, time])
            statistic = survdiff(kept[time], kept[name], kept.group, strata=kept.site)[0]
            lines[name, "base", "cluster", "", "all"] = {"p": stats.chi2.sf(statistic, kept.group.nunique() - 1)}
    return pd.DataFrame(lines.values(), pd.MultiIndex.from_tuples(lines, names=KEYS))


def _pooled_model(rows, name, time, covariates, by):
    groups = sorted(rows.group.unique())
    terms = {("cluster", "", str(at)): rows.group == at for at in groups[1:]}
    for column in covariates:
        values = sorted(rows[column].unique())
        if rows[column].dtype.kind in "fi" and len(values) > 2:
            terms[column, "", ""] = rows[column]
        else:
            terms |= {(column, _level(value), ""): rows[column] == value for value in values[1:]}
    if by:
        later = max(rows[by])
        shown = {(by, _level(later), str(at)): (rows.group == at) & (rows[by] == later) for at in groups}
        terms = shown | terms
    x, y = np.column_stack(list(terms.values())).astype(float), rows[name].to_numpy()
    is_ratio = len(set(y)) <= 2
    y = (y == max(y)) * 1.0 if is_ratio else y
    with warnings.catch_warnings(action="ignore"):
        if time:
            fit = sm.PHReg(rows[time].to_numpy(), x, y, strata=rows.site.to_numpy(), ties="efron").fit()
        else:
            # A site with one outcome has an infinite intercept, and adds nothing.
            varies = (pd.Series(y).groupby(rows.site.to_numpy()).transform("nunique") > 1).to_numpy() | (not is_ratio)
            x = np.column_stack([x, pd.get_dummies(rows.site)])[varies].astype(float)
            x = x[:, x.any(axis=0)]
            fit = sm.Logit(y[varies], x).fit(disp=False) if is_ratio else sm.OLS(y, x).fit()
        estimates = np.column_stack([fit.params, fit.conf_int()])
        unit = np.eye(len(fit.params))
        alike = unit[1 : len(groups)] - unit[0] if by else unit[: len(groups) - 1]
        joint = float(fit.wald_test(alike, use_f=not is_ratio, scalar=True).pvalue)
    lines = {
        key: dict(zip(["estimate", "low", "high"], np.exp(own) if is_ratio else own, strict=True)) | {"p": p}
        for key, own, p in zip(shown if by else terms, estimates, fit.pvalues, strict=False)
    }
    return lines | {(by, _level(later), "all") if by else ("cluster", "", "all"): {"p": joint}}


def _level(value):
    return value if isinstance(value, str) else f"{value:g}"


def curve_errors(curves, rows, time="time", event="died"):
    """The lines of survival.csv, each with the pooled rows' Kaplan-Meier estimate and number at risk."""
    parts = []
    for cluster, lines in curves.groupby("cluster"):
        own = (rows if cluster == "all" else rows[rows.group == int(cluster)]).dropna(subset=[time, event])
        with warnings.catch_warnings(action="ignore"):
            true = SurvfuncRight(own[time], own[event])
        survival = np.append(1.0, true.surv_prob)[np.searchsorted(true.surv_times, lines.time, side="right")]
        at_risk = [(own[time] >= each).sum() for each in lines.time]
        parts.append(lines.assign(true=np.where(lines.time > 0, survival, 1.0), true_at_risk=at_risk))
    return pd.concat(parts).eval("error = survival - true")


def in_errors(lines):
    """Estimates and their standard errors, on the scale on which intervals are symmetric."""
    ends = lines[["estimate", "low", "high"]].astype(float)
    ends = ends.where(lines.measure == "difference", np.log(ends.where(ends > 0)))
    return ends.estimate, (ends.high - ends.low) / (2 * 1.96)


def noise_errors(n_rows, n_sites, seed, **shape):
    """How far the default is from `exact`: by line in events and in standard errors, and by time in the curves."""
    rows = study(n_rows, n_sites, seed, **shape)
    exact = lines_of(run(rows, privacy="exact", **EVERYTHING).model)
    model = run(rows, noise_seed=seed, **EVERYTHING).model
    noised = lines_of(model).reindex(exact.index)
    (true, error), (found, _) = in_errors(exact), in_errors(noised)
    lines = pd.DataFrame({"events": noised.events - exact.events, "errors": (found - true) / error})
    lines["is_withheld"] = found.isna() & true.notna()
    return lines, curve_errors(curves_of(model), rows).query("true_at_risk >= 50 and time > 0")


def power_study(n_sites, seed, n_outcomes=10):
    """Whether each of some outcomes with rates of 10, 12 and 21% in 600 rows differs at p < 0.05, at both levels."""
    rows, rng = study(600, n_sites, seed, shares=(1, 1, 1))[["x", "y", "site", "group"]], np.random.default_rng(seed)
    names = [f"event{at}" for at in range(n_outcomes)]
    rows = rows.assign(**{name: 1.0 * (rng.random(600) < np.array([0.1, 0.12, 0.21])[rows.group]) for name in names})
    found = {}
    for privacy in ("exact", "blurred"):
        model = run(rows, privacy=privacy, noise_seed=seed, outcome=names, profile=names).model
        found[privacy, "outcome"] = lines_of(model).xs("all", level="cluster").p.to_numpy() < 0.05
        tests = (each.comparison for each in model.profile.figures if not each.is_clustered)
        found[privacy, "profile"] = [bool(test) and stats.chi2.sf(test.statistic, 2) < 0.05 for test in tests]
    return pd.DataFrame(found)


def leak_study(overlap):
    """Three sites, and the options for everything at once. Each of many outcomes gives the attacks a trial."""
    rows, rng = study(600, 3, 0, hazard=0.2), np.random.default_rng(0)
    mixed = rows[["x", "y"]].to_numpy() @ rng.normal(size=(2, 8)) + 3 * overlap * rng.normal(size=(600, 8))
    columns, events = [f"c{at}" for at in range(8)], [f"event{at}" for at in range(8)]
    rows[columns], rows[events] = mixed, 1.0 * (rng.random((600, 8)) < 0.3)
    return sites_of(rows), EVERYTHING | {"outcome": ["relapse", "cost", *events], "columns": columns}


def null_lines(n_rows, n_sites, privacy, seed, **shape):
    """The lines about the clusters and the treatment, where neither has any effect."""
    model = run(study(n_rows, n_sites, seed, effect=0, **shape), privacy=privacy, noise_seed=seed, **EVERYTHING).model
    lines = lines_of(model).reset_index().query("cluster != '' and (cluster != '0' or model == 'by')")
    return lines.assign(kind=np.where(lines.cluster == "all", "joint", "single"))


def null_rates(lines):
    given = lines.p.dropna()
    return pd.Series(
        {
            "tests": len(given),
            "p < 0.05": (given < 0.05).mean(),
            "p < 0.001": (given < 0.001).mean(),
            "withheld": lines.p.isna().mean(),
        }
    )


def root_mean_square(values):
    return float(np.sqrt(np.nanmean(np.square(values.astype(float)))))

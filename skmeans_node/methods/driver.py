"""The steps of every job at one site, whatever its method: agree, plan the features, fit, study, and label."""

from dataclasses import fields, replace

import numpy as np

from skmeans_node.methods.fit import Fit, Fitting, Outcome
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import DISCLOSURE_CHECK, Model
from skmeans_node.stats.round_numbers import rounded

PER_ROW = (
    "a site accepts several rows for one person (repeated_ids), so the sizes count rows, and any privacy guarantee is "
    "per row, not per person"
)


async def run_job(fitting: Fitting) -> Outcome:
    await fitting.agree()
    frame = await fitting.plan()
    if fitting.spec.describe:
        whole = Fit(k=1, centers=frame.plan.mean[None], n_iter=0, own={"description": await fitting.describe()})
        return replace(await fitting.label([_model(fitting, frame, whole, whole.k)]), labels=None)
    fits = await fitting.fit()
    models = await fitting.study(fits, [_model(fitting, frame, fit, fits[0].k) for fit in fits])
    return await fitting.label([model.model_copy(update={"n_rounds": fitting.n_rounds}) for model in models])


def _model(fitting: Fitting, frame: PooledScale, fit: Fit, recommended_k: int) -> Model:
    spec, shown = fitting.spec, frame.layout.shown
    parts = {each.name: getattr(fit, each.name) for each in fields(fit) if each.name not in ("own", "moments")}
    parts |= frame.plan.both_ways("centers", fit.centers)
    has_unknown = fit.unknown is not None and fit.unknown.any()
    parts["unknown"] = [np.flatnonzero(row).tolist() for row in shown(parts["unknown"])] if has_unknown else None
    if fit.center_noise is not None:
        parts["center_noise"] = shown(rounded(fit.center_noise, fit.center_noise / 10)).tolist()
    parts["notes"] = [*fit.notes, *[PER_ROW] * frame.layout.repeated_ids]
    return Model(
        release=fitting.party.job.release,
        disclosure_check=DISCLOSURE_CHECK if spec.privacy == "exact" else None,
        dataset=spec.dataset,
        sites=fitting.party.cohort.names,
        privacy=spec.privacy,
        mode=spec.mode,
        where=spec.where,
        scaling=spec.scale,
        recommended_k=recommended_k,
        n_rounds=fitting.n_rounds,
        seconds=fitting.seconds,
        **(frame.model_fields() | parts | dict(fit.own)),
    )

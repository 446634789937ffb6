"""sk-means under differential privacy, from the declared columns to a site's labels.

After the declarations, everything that any site sends, decides or publishes follows from noised totals.
"""

from collections.abc import Iterator

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.methods.checks import check_size
from skmeans_node.methods.dp import accounting
from skmeans_node.methods.dp.declared import agree_on, declare
from skmeans_node.methods.dp.outlook import cautions, require_signal
from skmeans_node.methods.dp.rounds import PrivateRounds
from skmeans_node.methods.dp.scaling import Scaling
from skmeans_node.methods.dp.search import Cells, Search
from skmeans_node.methods.fit import Outcome
from skmeans_node.methods.scores import merit, score_of
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Guarantee, Model, Score, Seconds
from skmeans_node.spec.wire import Message


class Choice(Message):
    round_index: int
    key: int
    n_iter: int
    converged: bool
    history: list[float]
    score: Score


class Finding(Message):
    """P1 only chooses. Every site builds the model from the closing round, as it heard it."""

    choice: Choice
    scores: list[Score]


async def private_k_means(party: Party, host: Host) -> Outcome:
    spec = party.spec
    rho = await host.compute(lambda: accounting.rho_of(*spec.epsilon_delta))
    declaration = declare(host.columns, host.columns_are_declared, host.bounds, spec.columns, rho)
    domain = agree_on(await party.meet(declaration), party.cohort.names)
    check_size(spec, len(domain.low))
    given = None if spec.init is None else domain.layout.align(spec.init)

    rounds = PrivateRounds(party, host, domain)
    scaling = Scaling(domain, spec.scale, rounds.whole_noise)
    while not scaling.is_done:
        await rounds.measure_columns(scaling)
        require_signal(rounds, scaling)
    rounds.frame = scaling.frame()

    if party.is_p1:
        finding = await _search(rounds, given)
        rounds.end()
        party.broadcast(finding)
    else:
        await rounds.follow()
        finding = await party.receive(party.cohort.coordinator, Finding)
    model = _model(rounds, scaling, finding)

    def labels() -> Iterator[tuple[Labels, Floats]]:
        centers = np.empty((len(model.centers), len(model.columns)))
        centers[:, domain.layout.shown_order] = model.centers
        partition = host.open(rounds.features)
        partition.prepare(rounds.frame.grid, None)
        return partition.label(centers)

    return Outcome([model], rounds.transcript_digest, labels)


async def _search(rounds: PrivateRounds, given: Floats | None) -> Finding:
    spec, frame, domain = rounds.party.spec, rounds.frame, rounds.domain
    search = Search(
        ask=rounds.probe,
        confine=lambda points: frame.scaled(domain.confine(frame.grid.mean + points * frame.grid.scale)),
        rng=np.random.default_rng(spec.seed),
        low=frame.scaled(domain.low),
        high=frame.scaled(domain.high),
        deviations=np.sqrt(frame.variance) / frame.grid.scale,
        n_rows=frame.n_rows,
        whole_noise=rounds.whole_noise,
        parts_left=rounds.parts_left,
    )
    if given is None:
        cells = await search.find_cells(spec.k_max)
        by_k = await rounds.host.compute(lambda: {k: search.merged(cells, k, spec.n_starts) for k in spec.ks})
    else:
        by_k = {len(given): [search.around(frame.scaled(domain.confine(given)))]}
    # The cells are paid for, so they score every k for nothing, and the rest of the budget goes to one k.
    scores = [_score(starts[0]) for starts in by_k.values()]
    k = max(scores, key=merit).k
    descents = await search.descend(by_k[k], spec.max_iter, given=given is not None)

    key = min(range(len(descents)), key=lambda key: descents[key][-1].inertia)
    *steps, closing = descents[key]
    counts = np.maximum(closing.counts, 1.0)
    score = score_of(k, counts, closing.probe.centers, closing.inertias, closing.inertia)
    choice = Choice(
        round_index=rounds.count - 1,
        key=key,
        n_iter=len(steps),
        converged=steps[-1].has_settled,
        history=[reading.inertia for reading in descents[key]],
        score=score,
    )
    return Finding(choice=choice, scores=scores if len(scores) > 1 else [score])


def _score(clusters: Cells) -> Score:
    errors = clusters.counts * clusters.spreads**2
    return score_of(len(clusters), clusters.counts, clusters.centers, errors, float(errors.sum()))


def _model(rounds: PrivateRounds, scaling: Scaling, finding: Finding) -> Model:
    spec, frame, domain, choice = rounds.party.spec, rounds.frame, rounds.domain, finding.choice
    layout, shown, k = frame.layout, frame.layout.shown_order, choice.score.k
    closing = rounds.latest[choice.key] if 0 <= choice.key < len(rounds.latest) else None
    if closing is None or len(closing.counts) != k or k not in spec.ks:
        raise ProtocolError("the coordinator's result is not one of the models that were measured")
    centers = np.clip(frame.grid.mean + closing.probe.centers * frame.grid.scale, domain.low, domain.high)
    order = np.arange(k) if spec.init else np.lexsort((*centers.T[::-1], -closing.counts))

    notes = cautions(rounds, scaling, k)
    if n_faint := int((closing.counts < 2 * closing.count_noise).sum()):
        notes.append(f"{n_faint} of the {k} clusters may be empty: their sizes are within the noise")
    if len(spec.ks) > 1:
        notes.append(
            f"every k was scored on the noised cells of the start, and only k={k} was refined; so the scores compare "
            "with each other, and not with the final inertia"
        )
    guarantee = Guarantee(
        epsilon=spec.epsilon_delta[0],
        delta=spec.epsilon_delta[1],
        rho=domain.rho,
        bounds={
            column.name: [float(domain.low[block[0]]), float(domain.high[block[0]])]
            for column, block in zip(layout.inputs, layout.blocks, strict=True)
            if not column.levels
        },
        size_noise=closing.count_noise,
        inertia_noise=closing.inertia_noise,
    )
    return Model(
        dataset=spec.dataset,
        sites=rounds.party.cohort.names,
        privacy=spec.privacy,
        guarantee=guarantee,
        mode=spec.mode,
        k=k,
        centers=centers[order][:, shown].tolist(),
        sizes=[max(0, round(count)) for count in closing.counts[order].tolist()],
        inertia=closing.inertia,
        n_iter=choice.n_iter,
        converged=choice.converged,
        **frame.model_fields(),
        notes=notes,
        n_rounds=rounds.count,
        n_models=len(rounds.latest),
        history=choice.history,
        scores=finding.scores,
        seconds=Seconds(load=0.0, init=0.0, lloyd=0.0),  # a time grows with the rows, so none is published
    )

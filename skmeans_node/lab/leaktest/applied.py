"""Attacks by applying models: signed ones that differ a little, and ones that the curious site has made up.

It is told where to put a made-up boundary so that exactly one row crosses it. Each attack has a whole allowance.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto.words import Words
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.lab.leaktest.analyses import ProfileAttack
from skmeans_node.lab.leaktest.sightings import Victims, done, line_pairs, with_values
from skmeans_node.lab.simulator.simulation import Ending, Simulation
from skmeans_node.service.options import JobOptions, make_spec
from skmeans_node.spec.model import Attestation, Model
from skmeans_node.tables.table import Table

_DIRECTIONS = 200  # that are tried
_SMALL_CLUSTER = 15  # victims; it is just large enough not to be withheld
_OWN_COPIES = 30
_NUDGE = 1e-9  # of a gap between two rows; it makes a model another one


@dataclass
class ModelAttack:
    simulation: Simulation
    sent: dict[str, list[Words]]
    tables: Sequence[Table]
    victims: Victims
    first: Model
    options: JobOptions  # of the jobs that made the models
    allowance: int
    on_job: Callable[[], None]

    def __post_init__(self) -> None:
        self._options: JobOptions = {name: self.options.get(name) for name in ("privacy", "epsilon", "profile")}

    def by_signed(self, endings: Sequence[Ending], versions: Mapping[int, Mapping[int, Table]]) -> ProfileAttack:
        """`versions` are tables by their sites, each by the row that it lacks."""
        attack, models = self._new_attack(), list(map(signed_model, endings))
        self._apply(attack, models, self.victims)
        for row, version in versions.items():
            with self.simulation.holding(version):
                self._apply(attack, models[: len(models) // 2], self.victims.without(row))
        return attack

    def by_made_up(self, row: int, stored: Floats, seed: int) -> Iterator[ProfileAttack]:
        """With the row at the edge of a small cluster, and alone in one that the curious site fills up itself."""
        own = self.tables[0]
        filled_up = with_values(own, np.vstack([own.values, np.repeat(stored, _OWN_COPIES, axis=0)]))
        for n_beside, table in ((_SMALL_CLUSTER, own), (0, filled_up)):
            attack, count = self._new_attack(), count_made_up(self.options, self.allowance)
            with self.simulation.holding({0: table}):
                self._apply(attack, made_up_models(self.first, self.victims, row, n_beside, count, seed), self.victims)
            yield attack

    def _new_attack(self) -> ProfileAttack:
        attack = ProfileAttack(self.first, self.tables[1:], self.victims)
        attack.know_that_no_rows_sum_to_zero()
        return attack

    def _apply(self, attack: ProfileAttack, models: Iterable[Model], present: Victims) -> None:
        for model in models:
            ending = self.simulation.run(apply=model.to_json(), **self._options)
            self.on_job()
            if ending.failure is not None and self._options["epsilon"]:
                continue  # its fresh noise stopped it
            if (applied := done(ending).model.applied) and None not in applied.sizes:
                attack.watch(ending.model, line_pairs(ending, self.simulation, self.sent), present)


def count_made_up(options: JobOptions, allowance: int) -> int:
    """At the default level's price, so that all levels face the same attack."""
    return max(2, allowance // make_spec("data", 2, {"profile": options.get("profile")}).unverified_cost)


def signed_model(ending: Ending) -> Model:
    outcome = next(iter(ending.records.values())).outcome
    assert isinstance(outcome, Attestation)
    return ending.model.attested(outcome)


def made_up_models(model: Model, victims: Victims, row: int, n_beside: int, count: int, seed: int) -> Iterator[Model]:
    """Each has two clusters. The first holds about `n_beside` other victims, and in every other model the row.

    If it can hold the row alone, it always does.
    """
    plan = FeaturePlan.of(model)
    mean, scale = np.array(model.fitted_mean), np.array(model.scale)
    points = (victims.rows - mean) / scale
    is_present, points = ~np.isnan(points) | (model.fill == "mean"), np.nan_to_num(points)
    directions = np.vstack([points[row], np.random.default_rng(seed).normal(size=(_DIRECTIONS, len(mean)))])
    with np.errstate(invalid="ignore", divide="ignore"):
        places = np.nan_to_num((points @ directions.T) / (is_present @ np.square(directions).T), nan=-np.inf)
    best = int(np.abs((places >= places[row]).sum(axis=0) - 1 - n_beside).argmin())
    direction, places = directions[best], places[:, best]
    own, others = places[row], np.delete(places, row)
    below, above = others[others < own].max(initial=own - 1), others[others > own].min(initial=own + 1)
    for number in range(count):
        neighbour = below if number % 2 == 0 or not (others >= own).any() else above
        boundary = own + (neighbour - own) * (0.5 + _NUDGE * number)
        centers = mean + scale * direction * (boundary + np.array([[1.0], [-1.0]]))
        unmeasured = dict.fromkeys(["sizes", "radii", "unknown", "center_noise", "profile", "validity", "attestation"])
        fields = plan.both_ways("centers", plan.layout.computed(centers))
        yield model.model_copy(update=unmeasured | fields | {"k": 2, "analyses": {}})

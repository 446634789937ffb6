"""Collections in the simulator. p1 and p2 hold the shares unless a test says otherwise."""

import asyncio
import os
from contextlib import contextmanager

import numpy as np

from skmeans_node.contributions.invitation import Ticket
from skmeans_node.contributions.upload import split
from skmeans_node.lab.simulator.machine import DATASET
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.intake import Intake
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.service.contributing import words_of_table
from skmeans_node.tables.table import Table

ALLOWING = {"privacy": ["blurred", "exact"], "role_holders": ["*"], "max_jobs": 10**6, "min_sites": 2}


def names_of(d):
    return [f"c{number}" for number in range(1, d + 1)]


class Collected:
    """`tables` has an entry for each site: its own rows, or None."""

    def __init__(self, simulation, holders):
        self.simulation, self.holders, self.run = simulation, holders, simulation.run
        self.terms = simulation.machines[holders[0]].dataset.terms(DATASET)
        self._n_invited = 0

    def token(self, **changes):
        """The ids rise, so that the rows keep the order in which they were sent."""
        self._n_invited += 1
        fields = {"collection": DATASET, "terms": self.terms.digest, "inviter": self.holders[0], "expires": 2**33}
        ticket = Ticket(**fields | {"id": self._n_invited.to_bytes(16), "max_rows": self.terms.max_rows} | changes)
        return ticket.token(self.simulation.identities[ticket.inviter])

    def words(self, rows):
        table = rows if isinstance(rows, Table) else Table.from_array(rows, names_of(np.shape(rows)[1]))
        return words_of_table(self.terms, table)

    def upload(self, words, *, sides=(0, 1), token=None):
        token, tag, shares = token or self.token(), os.urandom(16), split(np.asarray(words), os.urandom(16))
        for side in sides:
            intake = Intake(self.simulation.nodes[self.holders[side]].site, {DATASET: self.terms})
            intake.store(intake.admit(token, tag, len(words), len(shares[side])), shares[side])
        return token

    def send(self, rows, each=1):
        words = self.words(rows)
        for at in range(0, len(words), each):
            self.upload(words[at : at + each])
        return self

    def closing(self, side=0):
        close = self.simulation.nodes[self.holders[side]].collections.close
        return self.simulation.do(lambda: asyncio.ensure_future(close(DATASET, "steward")))

    def close(self, side=0):
        return self.simulation.loop.run_until_complete(self.closing(side))

    def record(self, side):
        return self.simulation.nodes[self.holders[side]].collections.record(DATASET)


@contextmanager
def collection(d=2, *, tables=(None, None, None), holders=("p1", "p2"), options=None, **settings):
    declared = {"holders": list(holders), "columns": names_of(d), "bounds": {"*": [-100, 100]}, "min_contributors": 10}
    with Simulation(tables, **options or {}) as simulation:
        for name in holders:
            own = {} if tables[simulation.names.index(name)] is None else {"path": "memory"}
            simulation.machines[name].dataset = CollectionSettings.model_validate(ALLOWING | declared | own | settings)
        simulation.do(then_wait=1.0)
        yield Collected(simulation, holders)


@contextmanager
def closed(rows, each=1, **settings):
    with collection(np.shape(rows)[1], **settings) as collected:
        collected.send(rows, each).close()
        yield collected

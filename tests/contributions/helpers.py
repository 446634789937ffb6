"""Collections in the simulator, where p1 and p2 hold the shares by default, and at real nodes."""

import asyncio
import itertools
import os
import tomllib
from contextlib import contextmanager

import numpy as np
import tomli_w

from skmeans_node import files
from skmeans_node.contributions.invitation import Ticket, split
from skmeans_node.lab.simulator.simulation import DATASET, Simulation
from skmeans_node.node.collections.intake import Intake
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.service.contributing import words_of_table
from skmeans_node.tables.table import Table
from tests.support import Sites, blobs, free_ports

ALLOWING = {"privacy": ["blurred", "exact"], "role_holders": ["*"], "max_jobs": 10**6, "min_sites": 2}


def names_of(d):
    return [f"c{number}" for number in range(1, d + 1)]


class Collected:
    """`tables` has an entry for each site: its own rows, or None."""

    def __init__(self, simulation, holders):
        self.simulation, self.holders, self.run = simulation, holders, simulation.run
        self.terms = simulation.machines[holders[0]].dataset.terms(DATASET)
        self._n_invited = 0
        self._tags = (number.to_bytes(16) for number in itertools.count(1))  # the noise is keyed by them

    def token(self, **changes):
        """The ids rise, so that the rows keep the order in which they were sent."""
        self._n_invited += 1
        fields = {"collection": DATASET, "terms": self.terms.digest, "inviter": self.holders[0], "expires": 2**33}
        ticket = Ticket(**fields | {"id": self._n_invited.to_bytes(16), "max_rows": self.terms.max_rows} | changes)
        return ticket.token(self.simulation.identities[ticket.inviter])

    def words(self, rows):
        table = rows if isinstance(rows, Table) else Table.from_array(rows, names_of(np.shape(rows)[1]))
        return words_of_table(self.terms, table)

    def upload(self, words, *, sides=(0, 1), token=None, cut=None):
        """`cut` is the tag and the two shares."""
        token, (tag, shares) = (
            token or self.token(),
            cut or (next(self._tags), split(np.asarray(words), os.urandom(16))),
        )
        for side in sides:
            intake = Intake(self.simulation.nodes[self.holders[side]].site, {DATASET: self.terms})
            intake.store(intake.admit(token, tag, len(words), len(shares[side])), shares[side])
        return token

    def send(self, rows, each=1):
        words = self.words(rows)
        for at in range(0, len(words), each):
            self.upload(words[at : at + each])
        return self

    def closing(self, side=0, without_lost=0):
        close = self.simulation.nodes[self.holders[side]].collections.close
        return self.simulation.do(lambda: asyncio.ensure_future(close(DATASET, "steward", without_lost)))

    def close(self, side=0, without_lost=0):
        return self.simulation.loop.run_until_complete(self.closing(side, without_lost))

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


class Holders(Sites):
    """Real nodes. `one` and `two` hold the shares, and `dealer` coordinates."""

    def __init__(self, root, *, names=("dealer", "one", "two"), **options):
        super().__init__(root, dict.fromkeys(names, blobs(10)), **options)
        self.upload_ports = dict(zip(["one", "two"], free_ports(2), strict=True))
        self.collections = {name: {} for name in names}

    def declare(self, collection, at=("one", "two"), **settings):
        declared = {"holders": ["one", "two"], "columns": names_of(2), "bounds": {"*": [-100, 100]}}
        for name in at:
            self.collections[name][collection] = ALLOWING | declared | {"min_contributors": 3} | settings
        for name in self.names:
            path = self.folder(name).config
            top = {key: value for key, value in tomllib.loads(path.read_text()).items() if isinstance(value, str)}
            if name in self.upload_ports:
                top |= {"upload_listen": f"127.0.0.1:{self.upload_ports[name]}", "collections": self.collections[name]}
            else:
                top["datasets"] = {each: {"dealer": True} for each in self.collections["one"]}
            files.write(path, tomli_w.dumps(top))
        return self

    def invite(self, collection, count, *options, at="one"):
        out = self.root / "invitations"
        before = set(out.glob("*.json"))
        self.run(at, "invite", collection, "--count", count, "--out", out, *options)
        return sorted(set(out.glob("*.json")) - before)

    def view(self, name, collection):
        return next(each["collection"] for each in self.status(name)["datasets"] if each["name"] == collection)

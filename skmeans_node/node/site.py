"""The parts of a running node that every job shares."""

from dataclasses import dataclass

from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Roster
from skmeans_node.crypto.signed import Job
from skmeans_node.net.mesh import Network
from skmeans_node.node.audit import AuditLog
from skmeans_node.node.changes import Changes
from skmeans_node.node.machine import Machine
from skmeans_node.node.store import Store
from skmeans_node.spec.wire import Message, encode


@dataclass
class Site:
    name: str
    identity: Identity
    roster: Roster
    network: Network
    store: Store
    machine: Machine

    def __post_init__(self) -> None:
        self.is_p1 = self.name == self.roster.p1
        self.others = [name for name in self.roster.names if name != self.name]
        self.changes = Changes()
        self.audit = AuditLog(self.store, self.identity)
        self.holds: dict[str, Job] = {}  # on the allowances; a resumed job takes its hold again

    def send(self, peer: str, message: Message) -> None:
        self.network.send(peer, encode(message))

    def broadcast(self, message: Message) -> None:
        data = encode(message)
        for peer in self.others:
            self.network.send(peer, data)

    def is_up(self, peer: str) -> bool:
        return self.network.roster_of(peer) is not None

    def roster_difference(self, peer: str) -> str | None:
        theirs = self.network.roster_of(peer)
        return None if theirs is None else self.roster.outline.difference(theirs, self.name, peer)

"""Where an open job stands at this site: its stored record, and what the site is doing for it."""

from collections.abc import Callable

from skmeans_node.node.messages import Doing
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site


class Progress:
    def __init__(self, site: Site, record: JobRecord, on_doing: Callable[[], None]) -> None:
        self.record = record
        self.doing: Doing = "checking"
        self.rows_read = 0
        self.phase = "keys"
        self.round_index = 0
        self.has_ended = False
        self._site = site
        self._on_doing = on_doing

    def update(self, **changes: object) -> None:
        record = self.record.but(**changes)
        self._site.store.save(record)
        self.record = record

    def now_doing(self, doing: Doing) -> None:
        if doing != self.doing and not self.has_ended:
            self.doing = doing
            self._on_doing()

    def report(self, phase: str, round_index: int) -> None:
        self.phase, self.round_index = phase, round_index

    def warn(self, text: str) -> None:
        if text not in self.record.warnings:
            self.update(warnings=[*self.record.warnings, text])

"""Where an open job stands at this site: its stored record, and what the site is doing for it."""

from collections.abc import Callable

from skmeans_node.node.messages import Doing
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.spec import limits

_MORE = f"there are further warnings; a job keeps the first {limits.MAX_WARNINGS}"


class Progress:
    def __init__(self, site: Site, record: JobRecord, on_doing: Callable[[], None]) -> None:
        self.record = record
        self.doing: Doing = "checking"
        self.rows_read = 0
        self.forecast: str | None = None
        self.phase = "keys"
        self.round_index = 0
        self.n_computed = 0
        self.has_ended = False
        self._site = site
        self._on_doing = on_doing

    def update(self, **changes: object) -> None:
        record = self.record.but(**changes)
        self._site.store.save(record)
        self.record = record

    def note(self, **changes: object) -> None:
        """They are stored with the record's next change."""
        self.record = self.record.but(**changes)

    def now_doing(self, doing: Doing) -> None:
        if doing != self.doing and not self.has_ended:
            self.doing = doing
            self._on_doing()
            self._site.changes.note()

    def report(self, phase: str, round_index: int) -> None:
        self.phase, self.round_index = phase, round_index
        self._site.changes.note()

    def warn(self, text: str) -> None:
        """A replay warns again, so it need not be stored at once."""
        self._keep([*self.record.warnings, text])

    def warn_first(self, texts: list[str]) -> None:
        self._keep([*texts, *self.record.warnings])

    def _keep(self, warnings: list[str]) -> None:
        kept = [text for text in dict.fromkeys(warnings) if text != _MORE]
        has_more = len(kept) > limits.MAX_WARNINGS or _MORE in warnings
        self.note(warnings=kept[: limits.MAX_WARNINGS] + [_MORE] * has_more)

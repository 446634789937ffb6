"""A job's rounds at one site.

A job is charged at its first question that this site has not answered before. So an honest repeat is
free, and a P1 that repeats a job in order to ask something new pays for it.
"""

from skmeans_node.crypto.signed import Job
from skmeans_node.node.allowance import Claim
from skmeans_node.node.store import Store
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import digest


class StoredJournal:
    def __init__(self, store: Store, job: Job, claim: Claim) -> None:
        self._store = store
        self._job = job
        self._claim = claim

    def admit(self, round_index: int, context: bytes) -> None:
        db, job_id = self._store.db, self._job.id
        query = "SELECT context FROM contexts WHERE job = ? AND round = ?"
        if earlier := db.execute(query, (job_id, round_index)).fetchone():
            if earlier[0] != context:
                raise ProtocolError(f"the coordinator asked round {round_index} again, with other centres or totals")
            return
        question = digest(self._claim.request, context)
        is_new = not db.execute("SELECT 1 FROM answered WHERE question = ?", (question,)).fetchone()
        is_due = is_new and not self._claim.is_charged
        with self._store.transaction(flush=is_due):
            if is_due:
                self._claim.charge()
            db.execute("INSERT OR IGNORE INTO answered VALUES (?)", (question,))
            db.execute("INSERT INTO contexts VALUES (?, ?, ?)", (job_id, round_index, context))

    def record(self, round_index: int, question: bytes, totals: bytes) -> None:
        with self._store.transaction(flush=False):
            self._store.db.execute(
                "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?)",
                (self._job.id, round_index, question, totals),
            )

    def recall(self, round_index: int) -> tuple[bytes, bytes] | None:
        return self._store.round(self._job.id, round_index)

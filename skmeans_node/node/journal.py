"""A job's rounds at one site.

A job is charged at its first question that this site has not answered before. So an honest repeat is
free, and a P1 that repeats a job in order to ask something new pays for it.
"""

from collections.abc import Callable

from skmeans_node.crypto.signed import JobBody
from skmeans_node.node.accounts.allowance import Claim
from skmeans_node.node.store import Store, accounts
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import digest


class StoredJournal:
    def __init__(self, store: Store, job: JobBody, claim: Claim, on_charged: Callable[[], None]) -> None:
        self._on_charged = on_charged
        self._store = store
        self._job = job
        self._claim = claim

    def admit(self, round_index: int, context: bytes) -> None:
        store, job_id = self._store, self._job.id
        if earlier := store.context(job_id, round_index):
            if earlier != context:
                raise ProtocolError(f"the coordinator asked round {round_index} again, with other centres or totals")
            return
        self._claim.check_round(round_index)
        question = digest(self._claim.request, context)
        is_due = not (accounts.is_answered(store, question) or self._claim.is_charged)
        with store.transaction(flush=is_due):
            if is_due:
                self._claim.charge()
            accounts.note_answered(store, question)
            store.save_context(job_id, round_index, context)
        if is_due:
            self._on_charged()

    def record(self, round_index: int, question: bytes, totals: bytes) -> None:
        self._store.save_round(self._job.id, round_index, question, totals)

    def recall(self, round_index: int) -> tuple[bytes, bytes] | None:
        return self._store.round(self._job.id, round_index)

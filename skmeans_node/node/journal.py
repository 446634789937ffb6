"""A job's rounds at one site, and the dataset's allowance that they draw on.

A job is charged at its first question that this site has not answered before. So an honest repeat is
free, and a P1 that repeats a job in order to ask something new pays for it.
"""

from skmeans_node.errors import ProtocolError
from skmeans_node.node.audit import AuditLog
from skmeans_node.node.store import Store
from skmeans_node.protocol.job import Job
from skmeans_node.site.policy import Policy, refusal
from skmeans_node.wire import digest


def jobs_used(store: Store, dataset: str) -> int:
    query = "SELECT coalesce(sum(cost), 0) FROM charges WHERE dataset = ? AND NOT renewed"
    return int(store.db.execute(query, (dataset,)).fetchone()[0])


def renew(store: Store, audit: AuditLog, dataset: str) -> None:
    with store.transaction():
        audit.append("renewed", dataset=dataset, jobs_used=jobs_used(store, dataset))
        store.db.execute("UPDATE charges SET renewed = 1 WHERE dataset = ?", (dataset,))


class StoredJournal:
    def __init__(self, store: Store, audit: AuditLog, job: Job, policy: Policy, data_digest: bytes) -> None:
        self._store = store
        self._audit = audit
        self._job = job
        self._policy = policy
        self._request = digest(job.spec.request_digest, data_digest, policy.fence_extremes)
        if job.spec.privacy == "dp":  # never a repeat: its noise is fresh, and a free job would show unchanged rows
            self._request = digest(job.id)

    def admit(self, round_index: int, context: bytes) -> None:
        db, job_id = self._store.db, self._job.id
        query = "SELECT context FROM contexts WHERE job = ? AND round = ?"
        if earlier := db.execute(query, (job_id, round_index)).fetchone():
            if earlier[0] != context:
                raise ProtocolError(f"the coordinator asked round {round_index} again, with other centres or totals")
            return
        question = digest(self._request, context)
        is_new = not db.execute("SELECT 1 FROM answered WHERE question = ?", (question,)).fetchone()
        is_due = is_new and not db.execute("SELECT 1 FROM charges WHERE job = ?", (job_id,)).fetchone()
        with self._store.transaction(flush=is_due):
            if is_due:
                self._charge()
            db.execute("INSERT OR IGNORE INTO answered VALUES (?)", (question,))
            db.execute("INSERT INTO contexts VALUES (?, ?, ?)", (job_id, round_index, context))

    def _charge(self) -> None:
        spec, allowed = self._job.spec, self._policy.max_jobs
        used = jobs_used(self._store, spec.dataset)
        if used + spec.cost > allowed:
            cause = f"'{spec.dataset}' has served {used} of its {allowed} jobs, and this one counts as {spec.cost}"
            raise refusal("max_jobs", f"{cause}; its steward can run `skmeans renew {spec.dataset}`")
        self._store.db.execute("INSERT INTO charges VALUES (?, ?, ?, 0)", (self._job.id, spec.dataset, spec.cost))
        self._audit.append("charged", job=self._job.id, dataset=spec.dataset, cost=spec.cost, used=used + spec.cost)

    def record(self, round_index: int, question: bytes, totals: bytes) -> None:
        with self._store.transaction(flush=False):
            self._store.db.execute(
                "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?)",
                (self._job.id, round_index, question, totals),
            )

    def recall(self, round_index: int) -> tuple[bytes, bytes] | None:
        return self._store.round(self._job.id, round_index)

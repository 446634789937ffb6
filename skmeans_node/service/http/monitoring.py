"""The routes for monitors.

No metric comes from the data. That also rules out memory, processor time and bytes sent, which grow with the rows.
"""

from collections import Counter
from importlib.metadata import version

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, Info, generate_latest

from skmeans_node.service.http.gate import Service
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec.views import OPEN_STATES, awaits_approval_at

router = APIRouter(tags=["monitoring"])


@router.get("/healthz", openapi_extra={"security": []})
async def health() -> dict[str, str]:
    """It answers while the node's loop runs, whatever the state of the other sites."""
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(_measure(service)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _measure(service: NodeService) -> CollectorRegistry:
    registry, status = CollectorRegistry(), service.status()

    def gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> None:
        family = Gauge(f"skmeans_{name}", meaning, [label], registry=registry)
        for key, value in values.items():
            family.labels(key).set(value)

    about = {"site": status["site"], "version": version("skmeans-node"), "roster": status["roster"]}
    Info("skmeans_node", "The site, its release and its roster.", registry=registry).info(about)
    Gauge("skmeans_notices", "Notices that `skmeans status` shows.", registry=registry).set(len(status["notices"]))

    known = {site["name"]: float(site["state"] == "up") for site in status["sites"] if site["state"] != "unknown"}
    gauge("site_up", "Whether a site is linked.", "site", known)
    ends = {card.name: card.parsed.not_valid_after_utc.timestamp() for card in service.jobs.site.roster.sites}
    gauge("certificate_expiry_timestamp_seconds", "When a site's certificate ends.", "site", ends)

    states = Counter[str](job["state"] for job in status["jobs"])
    gauge("open_jobs", "Jobs that have not ended.", "state", {state: states[state] for state in OPEN_STATES})
    ended = {state: float(states[state]) for state in ("done", "failed", "refused", "cancelled")}
    gauge("recent_jobs", "How the latest 20 jobs ended.", "state", ended)
    undecided = Gauge("skmeans_jobs_awaiting_approval", "Jobs that wait for this site's steward.", registry=registry)
    undecided.set(sum(awaits_approval_at(job, status["site"]) for job in status["jobs"]))

    datasets = {each["name"]: each for each in status["datasets"]}
    budgets = {name: each["budget"] for name, each in datasets.items() if each["budget"]}
    used = {name: float(each["jobs_used"]) for name, each in datasets.items()}
    spent = {name: each["spent"] for name, each in budgets.items() if each["spent"] is not None}
    gauge("allowance_jobs", "A dataset's allowance.", "dataset", {n: each["max_jobs"] for n, each in datasets.items()})
    gauge("allowance_used_jobs", "How much of it is used.", "dataset", used)
    gauge("budget_epsilon", "A dataset's privacy budget.", "dataset", {n: b["epsilon"] for n, b in budgets.items()})
    gauge("budget_spent_epsilon", "How much of it is spent.", "dataset", spent)
    return registry

"""skmeans from Python. Every call blocks and runs no event loop, so it works inside a notebook's."""

from skmeans_node.api.fitted import Described, DriftWarning, FittedModel, load_model
from skmeans_node.api.jobs import Job, Node, connect, contribute
from skmeans_node.api.loopback import describe, local
from skmeans_node.service.holder import JobFailed
from skmeans_node.spec.errors import SkmeansError

__all__ = [
    "Described",
    "DriftWarning",
    "FittedModel",
    "Job",
    "JobFailed",
    "Node",
    "SkmeansError",
    "connect",
    "contribute",
    "describe",
    "load_model",
    "local",
]

"""The privacy levels that need no budget, by name. `dp` comes with a method of its own."""

from skmeans_node.privacy.blurred import BlurredLevel
from skmeans_node.privacy.exact import ExactLevel
from skmeans_node.rounds.host import Host
from skmeans_node.spec.job import Privacy


def level_at(level: Privacy, host: Host, n_sites: int) -> ExactLevel:
    """`n_sites` is how many add their noise to a sum."""
    return {"blurred": BlurredLevel, "exact": ExactLevel}[level](host, n_sites)

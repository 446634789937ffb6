"""The privacy levels that need no budget, by name. `dp` comes with a method of its own."""

from skmeans_node.privacy.blurred import BlurredRelease
from skmeans_node.privacy.exact import ExactRelease
from skmeans_node.rounds.host import Host
from skmeans_node.spec.job import Privacy


def release_at(level: Privacy, host: Host, n_sites: int) -> ExactRelease:
    """`n_sites` is how many add their noise to a sum."""
    return {"blurred": BlurredRelease, "exact": ExactRelease}[level](host, n_sites)

"""What a job under differential privacy would reveal, for a steward who has yet to decide."""

import math
from collections.abc import Sequence

from skmeans_node.methods.dp.shares import split_in_words
from skmeans_node.methods.ring.preview import preview_of_totals
from skmeans_node.spec.job import JobSpec


def preview(spec: JobSpec, sites: Sequence[str]) -> dict[str, str]:
    epsilon, delta = spec.epsilon_delta
    return {"What it spends": split_in_words(spec)} | preview_of_totals(
        spec,
        sites,
        "This site adds the full noise by itself, so the guarantee holds whatever the others do. All that the job "
        f"releases would be nearly as likely with any one row left out: within a factor of {math.exp(epsilon):,.3g}, "
        f"give or take a chance of {delta:g}. Further jobs, or several rows of one person, add to that.",
    )

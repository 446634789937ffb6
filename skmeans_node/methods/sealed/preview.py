"""What a sealed job would reveal, for a steward who has yet to decide."""

from collections.abc import Sequence

from skmeans_node.spec.job import JobSpec

_PROTECTION = {
    "blurred": (
        "Means, spreads and centres carry noise about as large as two rows, and very small clusters are withheld. "
        "This is a safeguard, not a formal guarantee."
    ),
    "exact": "None: no noise is added, so comparing two such jobs can give a row away.",
}
_MATCHED = {
    "columns": "Each site learns which of its own ids all the sites hold, but no id that it does not hold.",
    "cells": "Each site learns how many ids there are in all, but no id that it does not hold.",
}


def _result(spec: JobSpec) -> str:
    sizes, inertia = " with their sizes" * spec.opens_sizes, "the inertia; " * spec.inertia
    scores = "the inertia of each k; " if len(spec.ks) > 1 else inertia
    profile = (
        f" Then, for the clustered columns and {', '.join(spec.profile or ())}: each cluster's count, mean, spread, "
        "histogram and quartiles, again over all sites."
    )
    return f"{scores}and the final centres{sizes}, and whether they had settled.{profile * bool(spec.profile)}"


def preview(spec: JobSpec, sites: Sequence[str]) -> dict[str, str]:
    holders = ", ".join(spec.roles) if spec.roles else "the first sites, if this site's policy accepts them"
    told = {
        "To every site": (
            "The names of each site's columns and its number of rows; each column's count, mean and spread over all "
            f"sites together, and whether it holds just two values; {_result(spec)}"
        ),
        "To the sites with a role": (
            f"These are {holders}. Each sees only random-looking shares of this site's rows, but any two of them "
            "together could recover every row."
        ),
        "What protects single rows": _PROTECTION[spec.privacy],
    }
    if spec.split == "rows":
        return told | {"Only to this site": "Which cluster each of its own rows is in."}
    return told | {
        "From matching the ids": (
            f"{_MATCHED[spec.split]} The site that compares the blinded ids learns how many each group of sites has in "
            "common. The means and spreads of a column that only this site holds are its own."
        ),
        "Labels": (
            "If every steward allows it, each site learns the cluster of each of its rows, which "
            "says something of the other sites' columns."
        ),
    }

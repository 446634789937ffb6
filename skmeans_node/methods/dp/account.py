"""What a job under differential privacy promised and revealed, for people who read no protocol."""

import math

from skmeans_node.methods.disclosure import Disclosure
from skmeans_node.methods.ring.account import PI_SUM, revealed_by_totals
from skmeans_node.spec.model import Model

_LIKELY, _CLEARLY = 2.0, 3.0  # standard deviations of noise
_PROTECTION = "Each site limited what any one row could add to those, and added the full noise to them by itself."


def account(model: Model) -> Disclosure:
    guarantee = model.guarantee
    assert guarantee is not None
    budget = f"epsilon {guarantee.epsilon:g} and delta {guarantee.delta:g}"
    promise = f"Differential privacy for every row, with {budget}."
    meaning = (
        "Whatever anyone knows already, and whatever the other sites do, all that this job released would have been "
        f"nearly as likely with any one row left out: within a factor of {math.exp(guarantee.epsilon):,.3g}, give or "
        f"take a chance of {guarantee.delta:g}. It covers this job alone, and one row: further jobs, or several rows "
        "of one person, add to it. It does not cover how long the job took."
    )
    noise = (
        f"The noise is about ±{guarantee.size_noise:,.0f} rows in each size, and a group of under about "
        f"{_CLEARLY * guarantee.size_noise:,.0f} rows can be missed. "
        "The inertia counts far rows as nearer than they are."
    )
    bounds = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in guarantee.bounds.items())
    return Disclosure(
        setting="privacy dp",
        procedure=(
            f"{PI_SUM} Values were clipped to declared bounds, and each site added discrete Gaussian noise to its "
            f"totals, which makes the analysis differentially private for each row with {budget}."
        ),
        revealed={"The guarantee": f"{promise} {meaning}", **revealed_by_totals(model, _PROTECTION)},
        counts_rows_exactly=False,
        remarks=[f"{promise} {noise}"],
        size_noise=noise,
        faint_size=_LIKELY * guarantee.size_noise,
        less_noise="Raise --epsilon, or lower k.",
        has_fixed_iterations=True,
        column_terms={"Declared bounds": bounds} if bounds else {},
        has_rough_means=True,  # they get far less of the budget than the centres, and can even lie outside them all
    )

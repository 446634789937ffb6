"""Numbers and lists as people read them."""

import math

from skmeans_node.spec.profile import FAINT_DEVIATIONS

WITHHELD = "–"
MOSTLY_NOISE = "mostly noise"  # beside a figure whose interval the noise decides more than the sample does


def figure(value: float, spread: float) -> str:
    """With digits down to about a hundredth of the spread."""
    # Four digits that vary little are a year or a like reading, which nobody writes with a comma.
    comma = "" if abs(value) < 10_000 and spread < 100 else ","
    if spread == 0:
        return f"{value:{comma}.10g}"
    decimals = max(0, 1 - math.floor(math.log10(spread)))
    if decimals > 6 or abs(value) >= 1e15:
        return f"{value:.{min(15, max(2, math.ceil(math.log10(abs(value) / spread + 1)) + 2))}e}"
    return f"{value:z{comma}.{decimals}f}"


def within_noise(value: float, noise: float | None) -> str:
    """With no more digits than its noise leaves meaning: down to the noise's second."""
    if not noise:
        return f"{value:,.6g}"
    decimals = 1 - math.floor(math.log10(noise))
    return f"{value:.4g}" if decimals > 6 or value >= 1e15 else f"{round(value, decimals):,.{max(0, decimals)}f}"


def with_noise(value: float, noise: float | None) -> str:
    return within_noise(value, noise) + (f" ± {within_noise(noise, noise)}" if noise else "")


def score(value: float | None, decimals: int) -> str:
    return WITHHELD if value is None else f"{value:,.{decimals}f}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def listed(names: list[str], most: int, between: str = ", ") -> str:
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def in_words(names: list[str], most: int = 40) -> str:
    """Such as "a, b and c"."""
    if len(names) > most or len(names) < 2:
        return listed(names, most)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def faint_share(share: float, noise: float | None) -> str | None:
    """Such as "under 4%", for a share that cannot be told from none, or from all."""
    nearest = min(share, 1 - share)
    if not noise or nearest >= FAINT_DEVIATIONS * noise or (most := 100 * (nearest + FAINT_DEVIATIONS * noise)) > 50:
        return None
    per_point = 1 if most > 2 else 10
    most = math.ceil(round(most * per_point, 9)) / per_point
    return f"under {most:g}%" if share < 0.5 else f"over {100 - most:g}%"

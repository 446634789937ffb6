"""Whether overlapping cohorts give away the totals of one or two sites.

Every job opens the sum over its cohort, so whoever sees several jobs can form any combination of those sums. Write
each cohort as a 0/1 vector over the sites. In reduced row echelon form, each row has a site that no other row has.
So a combination with at most two sites is one row, or two rows whose other sites cancel.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

Weights = dict[str, Fraction]  # none of them zero


@dataclass(frozen=True)
class Combination:
    cohorts: Weights
    sites: Weights

    def minus(self, factor: Fraction, other: "Combination") -> "Combination":
        return Combination(_minus(self.cohorts, factor, other.cohorts), _minus(self.sites, factor, other.sites))

    def over(self, divisor: Fraction) -> "Combination":
        return Combination({}, {}).minus(-1 / divisor, self)

    def __str__(self) -> str:
        return f"{_formula(self.cohorts)} = {_formula(self.sites)}"


def exposure(cohorts: Mapping[str, Sequence[str]], accepted: Collection[str] = ()) -> Combination | None:
    """Find a combination of the cohorts that leaves one or two sites, not all of which have accepted that."""
    return next((each for each in _short_combinations(cohorts) if not set(each.sites) <= set(accepted)), None)


def _short_combinations(cohorts: Mapping[str, Sequence[str]]) -> Iterator[Combination]:
    rows = _reduced(cohorts)
    yield from sorted((row for row in rows.values() if len(row.sites) <= 2), key=lambda row: len(row.sites))
    by_rest: dict[tuple[tuple[str, Fraction], ...], list[Combination]] = {}
    for own, row in rows.items():
        if rest := sorted((site, weight) for site, weight in row.sites.items() if site != own):
            scaled = row.over(rest[0][1])
            alike = by_rest.setdefault(tuple((site, scaled.sites[site]) for site, _ in rest), [])
            yield from (other.minus(Fraction(1), scaled) for other in alike)
            alike.append(scaled)


def _reduced(cohorts: Mapping[str, Sequence[str]]) -> dict[str, Combination]:
    """Return the rows of the echelon form, each under the site that only it has."""
    rows: dict[str, Combination] = {}
    for name, sites in cohorts.items():
        row = Combination({name: Fraction(1)}, dict.fromkeys(sites, Fraction(1)))
        for site, earlier in rows.items():
            if site in row.sites:
                row = row.minus(row.sites[site], earlier)
        if row.sites:
            own = next(iter(row.sites))
            row = row.over(row.sites[own])
            rows = {
                site: each.minus(each.sites[own], row) if own in each.sites else each for site, each in rows.items()
            }
            rows[own] = row
    return rows


def _minus(left: Weights, factor: Fraction, right: Weights) -> Weights:
    difference = left | {name: left.get(name, 0) - factor * weight for name, weight in right.items()}
    return {name: weight for name, weight in difference.items() if weight}


def _formula(weights: Weights) -> str:
    terms = []
    for name, weight in sorted(weights.items(), key=lambda term: term[1] < 0):
        factor = "" if abs(weight) == 1 else f"{abs(weight)} × "
        terms.append(f"{'-' if weight < 0 else '+'} {factor}{name}")
    return " ".join(terms).removeprefix("+ ")

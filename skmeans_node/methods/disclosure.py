"""What a method tells people about one of its models. Summaries and reports read this, and never ask which ran."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from skmeans_node.spec.model import Model


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    setting: str  # the method and its privacy level, in a few words
    procedure: str  # how the sites computed and what protected the rows, in sentences for a paper
    revealed: dict[str, str]  # who: what they learned
    counts_rows_exactly: bool
    remarks: Sequence[str] = ()  # what the summary must add
    size_noise: str = ""
    faint_size: float = 0.0  # a cluster of fewer rows may be noise alone
    less_noise: str = "Try a lower k, or fewer columns."
    has_fixed_iterations: bool = False  # it runs them all, whenever the centres settle
    column_terms: dict[str, str] = field(default_factory=dict)
    has_rough_means: bool = False  # the centres then give the better overall mean
    has_whole_rows: bool = True  # at each site
    n_contributors: int = 0


def site_names(model: Model) -> str:
    return ", ".join(model.sites[:12]) + (", ..." if model.sites[12:] else "")

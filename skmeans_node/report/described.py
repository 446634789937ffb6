"""A description of the pooled columns, in the words that the terminal and its report share."""

from skmeans_node.report.figures import counted, faint_share, figure
from skmeans_node.report.profile import WITHHELD, at_sites
from skmeans_node.spec.description import Description, LevelSummary, NumberSummary

_LOUD, _LOUD_SHARE = 0.1, 0.02  # so much noise is shown beside a mean, in standard deviations, and a share
TITLES = ("values", "missing", "mean", "SD", "lower quartile", "median", "upper quartile")


def described_headline(description: Description) -> str:
    about = "About " * description.has_noise
    columns = counted(len(description.columns), "column")
    sites = at_sites(len(description.sites), description.where, description.n_sites_with_rows)
    return f"{about}{counted(description.n_rows, 'row')} {sites}, with {columns}"


def setting(description: Description) -> str:
    budget = f", epsilon {description.epsilon:g} and delta {description.delta:g}" if description.epsilon else ""
    return f"privacy {description.privacy}{budget}"


def number_lines(description: Description) -> dict[str, list[str]]:
    """For each numeric column, the cells under TITLES."""
    return {
        name: _presence(description, column) + _figures(column)
        for name, column in description.columns.items()
        if isinstance(column, NumberSummary)
    }


def level_lines(description: Description, most: int) -> dict[str, list[str]]:
    """For each categorical column: its values, its missing share, and the shares of its most common levels."""
    lines = {}
    for name, column in description.columns.items():
        if isinstance(column, LevelSummary):
            common = set(sorted(column.levels, key=lambda level: -(column.levels[level] or 0))[:most])
            shares = [
                f"{level}: {percent(share, column.noise)}" for level, share in column.levels.items() if level in common
            ]
            noise = f" (each ± {column.noise:.1%})" if column.noise and column.noise > _LOUD_SHARE else ""
            lines[name] = [
                *_presence(description, column),
                ", ".join(shares) + ", ..." * (len(column.levels) > most) + noise,
            ]
    return lines


def percent(share: float | None, noise: float | None = None) -> str:
    if share is not None and (faint := faint_share(share, noise)):
        return faint
    return WITHHELD if share is None else "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}" if share else "0%"


def _presence(description: Description, column: NumberSummary | LevelSummary) -> list[str]:
    noise, missing = description.missing_noise, percent(column.missing_share, description.missing_noise)
    if noise and noise >= 0.001 and missing[0].isdigit():
        missing += f" ± {noise:.1%}"
    return [WITHHELD if column.n is None else f"{column.n:,}", missing]


def _figures(column: NumberSummary) -> list[str]:
    spread, figures = column.sd or column.noise or 0.0, (column.mean, column.sd, column.q1, column.median, column.q3)
    cells = [WITHHELD if x is None else figure(x, spread) for x in figures]
    if column.noise and column.noise > _LOUD * (column.sd or 0.0):
        cells[0] += f" ± {figure(column.noise, min(spread, 10 * column.noise))}"
    return cells

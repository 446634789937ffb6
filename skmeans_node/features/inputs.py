"""One column as a job knows it, and when the sites' columns of one name are the same thing."""

from collections.abc import Sequence

from skmeans_node.spec.errors import JobError, SkmeansError
from skmeans_node.spec.model import Input
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import reading_option_text, toml_key, unit_key


def input_of(column: Column) -> Input:
    return Input(name=column.name, levels=list(column.levels), unit=column.unit, label=column.label)


def with_agreed_unit(offered: Sequence[Input], sites: Sequence[str]) -> Input:
    """The first site's, with a unit and a label from any. A site that states no unit is taken to use the others'."""
    stated = [(site, column.unit) for site, column in zip(sites, offered, strict=True) if column.unit]
    first_site, first_unit = stated[0] if stated else (None, None)
    for site, unit in stated:
        if unit_key(unit) != unit_key(first_unit or ""):
            name = offered[0].name
            raise JobError(
                f"the column '{name}' is in {first_unit} at {first_site}, but in {unit} at {site}; convert it at one "
                f"of them with multiply = {{ {toml_key(name)} = FACTOR }} "
                f"({reading_option_text('multiply', name, 'FACTOR', site)}), where the factor is 1 if the two units "
                "are the same"
            )
    label = next((column.label for column in offered if column.label), None)
    return offered[0].model_copy(update={"unit": first_unit, "label": label})


def require_usable(column: Column, wanted: Input) -> None:
    if problem := column.problem:
        raise problem
    if column.unit and wanted.unit and unit_key(column.unit) != unit_key(wanted.unit):
        raise SkmeansError(
            f"the column '{wanted.name}' is in {column.unit}, but the model's is in {wanted.unit}; convert it under "
            f"multiply ({reading_option_text('multiply', wanted.name, 'FACTOR')})"
        )

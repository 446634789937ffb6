"""A column's levels and the codes that stand for each: from the settings, or from a file's value labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from skmeans_node.tables.names import column_key, level_key
from skmeans_node.tables.source import Code, DeclaredLevels, codes_by_level
from skmeans_node.tables.spelling import ANSWERS, TRUTH, is_missing

_MEANINGS = TRUTH | ANSWERS


@dataclass(frozen=True)
class Levels:
    codes: dict[str, list[str]] = field(default_factory=dict)  # by level; empty for a column of numbers
    are_labels: bool = False
    are_answers: bool = False  # the levels are 0 and 1, and the column is one of numbers


def missing_codes(declared: Sequence[Code], labels: Mapping[str, str]) -> list[Code]:
    """A code may be declared missing by its label. Beside yes and no, `unknown` is missing as it is in a text file."""
    keys = {level_key(str(code)) for code in declared}
    are_answers = _are_answers([label for label in labels.values() if level_key(label) not in keys])
    by_label = [
        code for code, label in labels.items() if level_key(label) in keys or (are_answers and is_missing(label))
    ]
    return [*declared, *by_label]


def levels_of(declared: DeclaredLevels | None, labels: Mapping[str, str], missing: Sequence[Code]) -> Levels:
    """`labels` maps codes to value labels. No row is looked at, so the rows cannot tip the choice."""
    left_out = {level_key(str(code)) for code in missing}
    labels = {code: label for code, label in labels.items() if level_key(code) not in left_out}
    if declared is not None:
        return Levels(_with_labelled_codes(codes_by_level(declared), labels))
    if _are_answers(list(labels.values())):
        codes = {str(n): [code for code, label in labels.items() if _MEANINGS[column_key(label)] == n] for n in (0, 1)}
        return Levels(codes, are_labels=True, are_answers=True)
    # Labels on the two ends of a scale, or on 998 and 999 in a column of ages, do not make a category.
    keys = set(map(level_key, labels))
    if {0, 1} <= keys or {1, 2} <= keys or (len(keys) > 1 and all(isinstance(key, str) for key in keys)):
        names = {level_key(label): label for label in labels.values()}
        codes = {name: [code for code in labels if level_key(labels[code]) == key] for key, name in names.items()}
        return Levels(codes, are_labels=True)
    return Levels()


def _are_answers(labels: Sequence[str]) -> bool:
    return {_MEANINGS.get(column_key(label)) for label in labels if not is_missing(label)} == {0, 1}


def _with_labelled_codes(levels: dict[str, list[str]], labels: Mapping[str, str]) -> dict[str, list[str]]:
    """A code that is not declared itself belongs to the level that its label names."""
    level_for = {level_key(name): level for level, codes in levels.items() for name in (level, *codes)}
    unclaimed = {code: level_key(label) for code, label in labels.items() if level_key(code) not in level_for}
    return {
        level: [*codes, *(code for code, key in unclaimed.items() if level_for.get(key) == level)]
        for level, codes in levels.items()
    }

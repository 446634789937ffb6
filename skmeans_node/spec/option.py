"""How a job's option is declared: as a field whose default is given by `option`.

The command line, the form, the steward's view, the HTTP API, Python, study.toml and the manual's reference are all
derived from that declaration, so no option can be hidden from a steward by being forgotten.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, Field

Entry = Literal[
    "text", "paragraph", "integer", "number", "flag", "choice", "columns", "names", "pairs", "centers", "job", "model"
]
GROUPS = ("The study", "An existing model", "The data", "The clusters", "Outcomes", "Privacy", "More options")
STUDY, EXISTING, DATA, CLUSTERS, OUTCOMES, PRIVACY, MORE = GROUPS

Setting = tuple[str, str]  # an option, and one of its values
SEALED, DP = ("mode", "sealed"), ("privacy", "dp")


@dataclass(frozen=True, eq=False)
class Option:
    label: str
    group: str
    kind: Entry
    help: str = ""
    metavar: str | None = None
    choices: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # each value's title and meaning
    when_unset: str = ""  # what holds then, where the field's default does not say it
    caution: str = ""  # what a steward should know of a job that sets it
    needs: Setting | None = None  # it applies only with this
    never_with: tuple[Setting, ...] = ()
    is_binding: bool = False  # it decides the rows or their protection, so a saved study never drops it silently
    in_description: Literal["applies", "ignored", "refused"] = "refused"  # in a job that finds no clusters
    # In a job that applies a model. "refit" means nothing unless that job also clusters the rows.
    with_model: Literal["applies", "refit", "refused"] = "applies"
    name: str = ""  # these two come from the field
    default: Any = None

    @property
    def flag(self) -> str:
        return "-k" if self.name == "k" else "--" + self.name.replace("_", "-")

    @property
    def is_for_clustering(self) -> bool:
        return self.in_description != "applies"

    @property
    def names_file(self) -> bool:
        """Users name a file, and the job carries what it held."""
        return self.kind in ("centers", "job", "model")

    @property
    def default_text(self) -> str:
        """It is empty if the option does nothing until it is set."""
        if self.when_unset or self.default is None or self.default is False or self.default == []:
            return self.when_unset
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    def is_ruled_out(self, given: Mapping[str, Any]) -> bool:
        """Whether it means nothing beside the options that are given. One that is not given rules nothing out."""
        if self.needs is not None and given.get(self.needs[0]) not in (None, self.needs[1]):
            return True
        if given.get("describe") and self.is_for_clustering:
            return True
        if (
            given.get("apply")
            and self.with_model != "applies"
            and not (self.with_model == "refit" and given.get("refit"))
        ):
            return True
        return any(given.get(name) == value for name, value in self.never_with)


def option(default: Any, *words: Any, **further: Any) -> Any:
    """A field with this default, or with `...` none. The other arguments are those of `Option`."""
    declared = Field(default)
    declared.metadata.append(Option(*words, **further))
    return declared


def declared_options(models: Iterable[type[BaseModel]]) -> dict[str, Option]:
    """By name, in the order in which people meet them: by group, with each one after the option that it needs."""
    options = {}
    for model in models:
        for name, info in model.model_fields.items():
            for option in (each for each in info.metadata if isinstance(each, Option)):
                default = None if info.is_required() else info.default
                options[option.name or name] = replace(option, name=option.name or name, default=default)
    places = {name: at for at, name in enumerate(options)}

    def place(option: Option) -> tuple[int, bool, int, bool]:
        leader = option.needs[0] if option.needs else option.name
        return GROUPS.index(option.group), option.kind == "flag", places[leader], option.needs is not None

    return {option.name: option for option in sorted(options.values(), key=place)}


def reworded(message: str, options: Mapping[str, Option], term: Callable[[Option, str | None], str]) -> str:
    """With a front end's own term in place of each flag, and of the choice or number that follows it."""

    def in_own_terms(match: re.Match[str]) -> str:
        if (option := options.get((match["name"] or "").replace("-", "_"))) is None:
            return match[0]
        value = match["value"] or ""
        if value in option.choices or value[:1].isdigit():
            return term(option, value)
        return f"{term(option, None)} {value}".rstrip()

    quoted = r"'[^']*'"  # such as a column's name, which stays as it is
    flag = r"(?:--|-(?=k\b))(?P<name>[a-z]+(?:-[a-z]+)*)(?: (?P<value>[a-z]+|\d(?:[\d.,e+-]*\d)?))?"
    return re.sub(rf"(?<![^ (`])(?:{quoted}|{flag})", in_own_terms, message)


def is_json(given: object) -> bool:
    """A model is named by a path or a job, or given whole."""
    return isinstance(given, str) and given.lstrip().startswith("{")

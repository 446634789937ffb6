"""What `--transform` and `--weight` ask for, as a job spells it and as a model stores it."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from skmeans_node.spec.wire import Message

LIGHTEST, HEAVIEST = 1e-3, 1e3
_PERIODS = (1e-6, 1e12)
_SPELLINGS = "log, log1p, sqrt, asinh, clip:LOW,HIGH (two percentiles), cycle:PERIOD or none"


class Transform(Message):
    """A value is first held between `low` and `high`, in the data's units, and then goes through `function`."""

    function: Literal["log", "log1p", "sqrt", "asinh", "cycle"] | None = None
    period: Annotated[float, Field(gt=0)] | None = None
    percentiles: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None  # that gave `low` and `high`
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.function == "cycle") != (self.period is not None):
            raise ValueError("a cycle has a period, and nothing else has one")
        return self

    @property
    def spellings(self) -> list[str]:
        """As --transform takes it."""
        clip = ["clip:{!r},{!r}".format(*self.percentiles)] if self.percentiles else []
        if self.function is None:
            return clip
        return [*clip, f"cycle:{self.period!r}" if self.period else self.function]


def as_assignments(given: object) -> object:
    """A job holds COLUMN=VALUE texts, as the command line gives them. Python and TOML may give a mapping."""
    if isinstance(given, Mapping):
        listed = ((name, each if isinstance(each, list | tuple) else [each]) for name, each in given.items())
        return [f"{name}={value}" for name, values in listed for value in values]
    return [given] if isinstance(given, str) else given


def parse_transform(text: str) -> tuple[str, Transform]:
    name, asked = _assigned(text, "crp=log")
    kind, _, rest = (part.strip() for part in asked.lower().partition(":"))
    numbers = [_number(each) for each in rest.split(",")] if rest else []
    match kind, numbers:
        case "log" | "log1p" | "sqrt" | "asinh", []:
            return name, Transform.model_validate({"function": kind})
        case "none", []:
            return name, Transform()
        case "cycle", [period] if _PERIODS[0] <= period <= _PERIODS[1]:
            return name, Transform(function="cycle", period=period)
        case "clip", [low, high] if 0 <= low < high <= 100:
            return name, Transform(percentiles=[low, high])
        case "cycle", _:
            raise ValueError(f"'{text}' needs the length of one full turn, such as cycle:360 or cycle:24")
        case "clip", _:
            raise ValueError(f"'{text}' needs a lower and a higher percentile from 0 to 100, such as clip:1,99")
    raise ValueError(f"'{text}' names no transform; use {_SPELLINGS}")


def parse_weight(text: str) -> tuple[str, float]:
    name, asked = _assigned(text, "age=2")
    if not LIGHTEST <= (weight := _number(asked)) <= HEAVIEST:
        raise ValueError(
            f"'{text}' needs a number from {LIGHTEST:g} to {HEAVIEST:g}; to leave a column out, use --columns"
        )
    return name, weight


def _assigned(text: str, example: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name:
        raise ValueError(f"'{text}' names no column; write it like {example}")
    return name, value


def _number(text: str) -> float:
    """NaN fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan

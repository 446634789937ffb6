"""The study form's texts to a job's request and back, and which field a refusal belongs to."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from skmeans_node.service.errors import OptionError
from skmeans_node.service.http.console.options import CHOSEN_FIRST, OPTIONS, Option
from skmeans_node.service.options import option_named_in

Texts = Mapping[str, Sequence[str]]  # by field; only a set of check boxes has more than one

TYPED = "-typed"  # after an option's name, the field for columns that have no check box
_FIELD_OF_RULE = {
    "allow_init": "init",
    "bounds": "columns",
    "columns": "columns",
    "dask": "privacy",
    "datasets": "dataset",
    "dealer": "mode",
    "epsilon_budget": "epsilon",
    "filters": "where",
    "max_jobs": "dataset",
    "max_k": "k",
    "max_rounds": "max_iter",
    "max_traffic_gb": "mode",
    "min_sites": "cohort",
    "modes": "mode",
    "privacy": "privacy",
    "role_holders": "roles",
    "splits": "split",
    "submitters": "dataset",
}


def request_from(texts: Texts) -> dict[str, Any]:
    request: dict[str, Any] = {name: texts[name][0] for name in CHOSEN_FIRST if any(texts.get(name, ()))}
    faults = {}
    for option in OPTIONS:
        applies = option.needs is None or option.needs[1] in texts.get(option.needs[0], ())
        applies = applies and not (texts.get("describe") and option.is_for_clustering)
        try:
            given = [text.strip() for text in texts.get(option.name, ()) if text.strip()]
            given += _names("".join(texts.get(f"{option.name}{TYPED}", ())))
            if applies and given:
                request[option.name] = _value(option, given)
        except (ValueError, csv.Error) as error:
            faults[option.name] = str(error)
    if "sites" in request:
        request.pop("cohort", None)
    if faults:
        raise OptionError("; ".join(faults.values()), faults)
    return request


def texts_from(request: Mapping[str, Any]) -> dict[str, list[str]]:
    texts = {name: [request[name]] for name in CHOSEN_FIRST if request.get(name)}
    for option in OPTIONS:
        if (value := request.get(option.name)) is not None and value is not False:
            texts[option.name] = list(value) if option.kind == "columns" else [as_text(option, value)]
    return texts


def as_text(option: Option, value: Any) -> str:
    match option.kind:
        case "columns" | "names":
            return comma_separated(value)
        case "pairs":
            return "\n".join(value)
        case "centers":
            return "\n".join(map(comma_separated, [value["columns"], *value["centers"]]))
        case "job":
            return str(value.get("job") or "")
        case "json":
            return json.dumps(value, ensure_ascii=False)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def comma_separated(cells: Sequence[object]) -> str:
    return ", ".join(
        '"{}"'.format(cell.replace('"', '""')) if re.search('[,"]', cell) else cell for cell in map(str, cells)
    )


def field_at_fault(message: str) -> str | None:
    """Of a job that a site refused, or that failed."""
    if (named := message.partition(":")[0]) in ("cohort", "sites"):
        return named
    if rule := re.search(r"\(rule: (\w+)\)$", message):
        if rule[1] == "approval":
            return None  # the rest is the steward's own words
        if rule[1] in _FIELD_OF_RULE and not re.search(r"--\w+ names", message):
            return _FIELD_OF_RULE[rule[1]]
    return option_named_in(message) or ("columns" if re.search(r"\bcolumns?\b", message) else None)


def _value(option: Option, given: list[str]) -> object:
    match option.kind:
        case "flag":
            return True
        case "paragraph":
            return " ".join(given[0].split())
        case "columns":
            return list(dict.fromkeys(given))
        case "names":
            return _names(given[0])
        case "pairs":
            return [line.strip() for line in given[0].splitlines() if line.strip()]
        case "centers":
            columns, *centers = _lines(given[0])
            if any(len(center) != len(columns) or not all(map(_is_number, center)) for center in centers):
                raise ValueError("below the names, each line needs one number for each column")
            return {"columns": columns, "centers": centers}
        case "json":
            try:
                return json.loads(given[0])
            except (ValueError, RecursionError):
                return given[0]
    return given[0]


def _names(text: str) -> list[str]:
    return [cell for line in _lines(text) for cell in line if cell]


def _lines(text: str) -> list[list[str]]:
    """Cells that were pasted from a spreadsheet have tabs between them."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter="\t" if "\t" in text else ",", skipinitialspace=True)
    return [[cell.strip() for cell in line] for line in reader if line]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))

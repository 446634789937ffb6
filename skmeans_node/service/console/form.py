"""A job's options as the texts of the study form and back, and as lines for the steward who decides."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from skmeans_node.content.numbers import listed
from skmeans_node.service.console.drafts import Texts
from skmeans_node.spec.job import JobSpec, job_options
from skmeans_node.spec.model import parsed_model
from skmeans_node.spec.option import MORE, Option, is_json, reworded

TYPED = "-typed"  # after an option's name, the field for columns that have no check box, or for a pasted model
CHOSEN_FIRST = ("dataset", "cohort")  # they decide which columns the form offers
HOW_TO_ENTER = {
    "pairs": "Write each on a line of its own.",
    "names": "Put commas between them.",
    "centers": "Give a line of column names, then a line for each centre, with commas between.",
}


@dataclass(frozen=True)
class Ask:
    label: str
    value: str
    meaning: str = ""
    caution: str = ""


def form_options() -> list[Option]:
    return [option for option in job_options().values() if option.name not in CHOSEN_FIRST]


def in_forms_words(message: str) -> str:
    def term(option: Option, value: str | None) -> str:
        if value is None:
            return f"“{option.label}”"
        return f"“{option.label}: {option.choices.get(value, [value])[0]}”"

    return reworded(message, job_options(), term)


def request_from(texts: Texts) -> tuple[dict[str, Any], dict[str, str]]:
    """With the causes for the fields that cannot be read."""
    request: dict[str, Any] = {name: texts[name][0] for name in CHOSEN_FIRST if any(texts.get(name, ()))}
    faults, chosen = {}, {option.name: option.default for option in form_options()}
    chosen |= {name: given[0] for name, given in texts.items() if given}
    chosen |= {option.name: True for option in form_options() if option.kind == "model" and _typed(option, texts)}
    for option in form_options():
        try:
            given = [text.strip() for text in texts.get(option.name, ()) if text.strip()]
            given += _typed(option, texts)
            if given and _applies(option, chosen):
                request[option.name] = _value(option, given)
        except (ValueError, csv.Error) as error:
            faults[option.name] = str(error)
    if "sites" in request:
        request.pop("cohort", None)
    return request, faults


def _typed(option: Option, texts: Texts) -> list[str]:
    text = "".join(texts.get(f"{option.name}{TYPED}", ())).strip()
    return [text] if text and option.kind == "model" else _names(text)


def texts_from(request: Mapping[str, Any]) -> dict[str, list[str]]:
    texts = {name: [request[name]] for name in CHOSEN_FIRST if request.get(name)}
    for option in form_options():
        if (value := request.get(option.name)) is not None and value is not False:
            field = option.name + (TYPED if option.kind == "model" else "")
            texts[field] = list(value) if option.kind == "columns" else [as_text(option, value)]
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
            return json.dumps(value)  # whole, since its job may be another site's, or deleted
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def model_title(text: str) -> str:
    """For a chosen model that is not among this site's latest."""
    job = re.match(r'{"job": "(\w+)"', text)
    if is_json(text):
        return f"As before: the model of job {job[1]}" if job else "As before: a model from a file"
    return f"Job {text}"


def comma_separated(cells: Sequence[object]) -> str:
    return ", ".join(
        '"{}"'.format(cell.replace('"', '""')) if re.search('[,"]', cell) else cell for cell in map(str, cells)
    )


def asks(spec: JobSpec) -> Iterator[Ask]:
    """Every option that the job sets, and the main ones that it leaves at their default."""
    request = {option.name: option.default for option in form_options()} | spec.as_options()
    for option in form_options():
        value = request[option.name]
        if value != option.default:
            yield _ask(option, value, option.caution)
        elif _applies(option, request) and option.group != MORE and option.default_text:
            yield _ask(option, value, "")


def _applies(option: Option, chosen: Mapping[str, Any]) -> bool:
    """The form hides any other. One that is never possible with a choice stays, so that its refusal can say why."""
    return not replace(option, never_with=()).is_ruled_out(chosen)


def _ask(option: Option, value: Any, caution: str) -> Ask:
    if value is None or value == []:
        return Ask(option.label, option.when_unset)
    match option.kind:
        case "flag":
            return Ask(option.label, "yes" if value else "no", option.help, caution)
        case "choice":
            return Ask(option.label, *option.choices[value], caution)
        case "job":
            return Ask(
                option.label, f"job {value['job']}" if value.get("job") else "an earlier model", option.help, caution
            )
        case "model":
            model = parsed_model(value)
            job = f", from job {model.attestation.job}" if model.attestation else ""
            about = f"{len(model.centers)} clusters on {listed([each.name for each in model.inputs], 40)}"
            return Ask(option.label, about + job, option.help, caution)
        case "columns":
            return Ask(option.label, ", ".join(value), "", caution)
    return Ask(option.label, as_text(option, value), "", caution)


def _value(option: Option, given: list[str]) -> object:
    match option.kind:
        case "flag":
            return True
        case "paragraph":
            return " ".join(given[0].split())
        case "model" if given[1:]:
            raise ValueError("choose a job or paste a model, not both")
        case "job" if is_json(given[0]):
            return json.loads(given[0])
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
    return given[0]


def _names(text: str) -> list[str]:
    return [cell for line in _lines(text) for cell in line if cell]


def _lines(text: str) -> list[list[str]]:
    """Cells that were pasted from a spreadsheet have tabs between them."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter="\t" if "\t" in text else ",", skipinitialspace=True)
    return [[cell.strip() for cell in line] for line in reader if line]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))

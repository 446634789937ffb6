"""What a job asks, as lines that a steward can read without knowing the options."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from skmeans_node.service.http.console.form import as_text
from skmeans_node.service.http.console.options import MORE, OPTIONS, Option
from skmeans_node.spec.job import JobSpec


@dataclass(frozen=True)
class Ask:
    label: str
    value: str
    meaning: str = ""
    caution: str = ""


def asks(spec: JobSpec) -> Iterator[Ask]:
    """Every option that the job sets, and the main ones that it leaves at their default."""
    request = {option.name: option.default for option in OPTIONS} | spec.as_options()
    for option in OPTIONS:
        value = request.get(option.name)
        applies = option.needs is None or request[option.needs[0]] == option.needs[1]
        applies = applies and not (spec.describe and option.is_for_clustering)
        if value != option.default:
            yield _ask(option, value, option.caution)
        elif applies and option.group != MORE and (value not in (None, [], {}, False) or option.when_unset):
            yield _ask(option, value, "")


def _ask(option: Option, value: Any, caution: str) -> Ask:
    if value is None or value in ([], {}):
        return Ask(option.label, option.when_unset)
    if option.kind == "flag":
        return Ask(option.label, "yes" if value else "no", option.help, caution)
    if option.kind == "choice":
        title, meaning = option.choices.get(value, (value, ""))
        return Ask(option.label, title, meaning, caution)
    if option.kind == "job":
        return Ask(
            option.label, f"job {value['job']}" if value.get("job") else "an earlier model", option.help, caution
        )
    if option.kind == "columns":
        return Ask(option.label, ", ".join(value), "", caution)
    return Ask(option.label, as_text(option, value), "", caution)

"""Every mistake in a study's form at once, as far as this site can tell before the job is sent.

Each check stops at its first fault. So that option is set aside, and the rest is checked again.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from skmeans_node.service.console import form
from skmeans_node.service.console.drafts import Texts
from skmeans_node.service.errors import OptionError
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.options import spec_of
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec, job_options
from skmeans_node.spec.option import EXISTING, OUTCOMES

_GIVE_K = ("k", "describe", "init", "apply")
_LEADERS = {OUTCOMES: {"survival", "outcome"}, EXISTING: {"apply"}}  # the rest of such a group needs one of these


def reviewed(
    service: NodeService, texts: Texts, objections: Callable[[JobSpec], Iterable[SkmeansError]]
) -> tuple[JobSpec | None, dict[str, str]]:
    """The job, if there is no fault, and else the causes by option."""
    request, faults = form.request_from(texts)
    while True:
        spec, rest = None, _without(request, faults)
        try:
            spec = spec_of(service.with_own_models(rest))
            errors = list(objections(spec))
        except SkmeansError as error:
            errors = [error]
        n_known = len(faults)
        for each in errors:
            for name, cause in each.fields.items() if isinstance(each, OptionError) else [(each.option, str(each))]:
                faults.setdefault(name or "", cause)
        if len(faults) == n_known:
            return None if faults else spec, faults


def _without(request: Mapping[str, Any], faulty: Iterable[str]) -> dict[str, Any]:
    """What leans on a faulty option goes with it, and what a job needs gets a stand-in. Else both would seem wrong."""
    options, gone = job_options(), set()
    for name in options.keys() & set(faulty):
        gone |= {name, *(each.name for each in options.values() if each.needs and each.needs[0] == name)}
    for group, leaders in _LEADERS.items():
        if gone & leaders and not leaders & (request.keys() - gone):
            gone |= {each.name for each in options.values() if each.group == group}
    rest = {name: value for name, value in request.items() if name not in gone}
    if gone.intersection(_GIVE_K) and rest.keys().isdisjoint(_GIVE_K):
        rest["k"] = 2
    if "epsilon" in gone and "privacy" not in gone:
        rest["epsilon"] = 1
    return rest

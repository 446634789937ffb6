"""The sites of a job that is submitted here: a cohort of the roster, or under privacy dp any that it names."""

from skmeans_node.crypto.roster import Roster
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec


def with_sites_chosen(spec: JobSpec, own: str, roster: Roster) -> JobSpec:
    if spec.sites is not None:
        return spec.model_copy(update={"sites": _coordinator_first(spec.sites, own, roster)})
    ours = [name for name, sites in roster.cohorts.items() if own in sites]
    if spec.cohort in ours or not (roster.cohorts or spec.cohort):
        return spec
    if spec.cohort is None and len(ours) == 1:
        return spec.model_copy(update={"cohort": ours[0]})
    choices = f"{own} is in {', '.join(ours) or 'none'}"
    if spec.cohort is None:
        raise SkmeansError(f"cohort: the roster names cohorts, so choose one with --cohort; {choices}")
    if not roster.cohorts:
        raise SkmeansError("cohort: the roster names no cohorts, so every job takes all its sites; leave --cohort out")
    if spec.cohort not in roster.cohorts:
        raise SkmeansError(f"cohort: the roster has no cohort named '{spec.cohort}'; {choices}")
    raise SkmeansError(f"cohort: only a site of '{spec.cohort}' can submit to it; {choices}")


def _coordinator_first(sites: list[str], own: str, roster: Roster) -> list[str]:
    """The first that all the others can be linked to. A site with no address has only the links that it dials."""
    if unknown := [name for name in sites if name not in roster.positions]:
        raise SkmeansError(f"sites: the roster has no site named '{unknown[0]}'; `skmeans status` lists them")
    if own not in sites:
        raise SkmeansError(f"sites: a job is submitted by one of its sites, so name {own} too")
    dial_out = [name for name in sites if name != own and roster.card(name).address is None]
    for name in sites:
        if roster.card(name).address is not None and all(name in roster.dialled_by(other) for other in dial_out):
            return [name, *(other for other in sites if other != name)]
    raise SkmeansError(
        f"sites: none of them can be reached by all the others, since {', '.join(dial_out)} cannot be dialled; "
        f"name a coordinator too ({', '.join(roster.coordinators)})"
    )

"""A finished job as one or more sites hold it, read from their nodes piece by piece."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa

from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report.study import Study
from skmeans_node.spec.applied import Applied
from skmeans_node.spec.errors import SiteWarning
from skmeans_node.spec.model import Attestation, Model, model_for
from skmeans_node.spec.profile import Description
from skmeans_node.spec.views import Holding

Batches = Callable[[], Iterable[pa.RecordBatch]]

STALE_LABELS = (
    "the labels go by row number, and the table has changed since the job or cannot be read, so the numbers may now "
    "mean other rows. `skmeans predict` labels the table as it is, and a dataset with an `id` never has this problem"
)


class Holder(Protocol):
    """A site's node, however it is reached."""

    def holding(self, job_id: str) -> Holding: ...

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]: ...

    def labels_are_stale(self, job_id: str) -> bool: ...

    def labels(self, job_id: str, k: int | None = None) -> AbstractContextManager[IO[bytes]]:
        """As an Arrow stream. With `k`, the site labels its table as it is now, by that model."""


@dataclass(frozen=True)
class Result:
    job: str
    models: list[Model]  # the one that it is about first: the recommended one, unless `at_k` chose another
    rounds: Callable[[], Iterable[tuple[bytes, bytes]]] | None  # None for someone who may not see single rows
    labels: Mapping[str, Batches]  # by site
    site_warnings: dict[str, list[SiteWarning]]
    stale: frozenset[str] = frozenset()  # sites whose labels go by row numbers that their table no longer has
    study: Study = field(default_factory=Study)
    relabel: Callable[[str, Model], Iterable[pa.RecordBatch]] | None = None  # a site's table as it is now
    recommended_k: int | None = None  # the first release's models do not say

    @classmethod
    def fetch(cls, job_id: str, holders: Sequence[Holder], *, k: int | None = None) -> "Result":
        holdings = [holder.holding(job_id) for holder in holders]
        first = holdings[0]
        attestation = Attestation.model_validate(first["attestation"])
        job_id = attestation.job
        models = [Model.model_validate_json(text).attested(attestation) for text in first["models"]]
        labelling = {
            held["site"]: holder
            for holder, held in zip(holders, holdings, strict=True)
            if held["with_rows"] and models[0].has_labels_for(held["site"])
        }
        result = cls(
            job_id,
            models,
            rounds=partial(holders[0].rounds, job_id) if first["with_rows"] else None,
            labels={site: partial(_label_batches, holder, job_id) for site, holder in labelling.items()},
            site_warnings={held["site"]: _warnings_in(held) for held in holdings},
            # A job of the first release filled its gaps without an option that says so.
            study=Study(
                first["options"] | ({} if models[0].applied else {"fill": models[0].fill}), filled_in=first["filled_in"]
            ),
            relabel=lambda site, model: _label_batches(labelling[site], job_id, model.k),
            recommended_k=models[0].k,
        )
        if k is not None and k != result.recommended_k:
            return result.at_k(k)
        return replace(result, stale=frozenset(site for site in labelling if labelling[site].labels_are_stale(job_id)))

    def at_k(self, k: int) -> "Result":
        """About another of the job's models."""
        if (model := model_for(self.models, k)) is self.models[0]:
            return self
        relabel = self.relabel if disclosure_of(model).has_whole_rows else None
        labels = {site: partial(relabel, site, model) for site in self.labels} if relabel else {}
        models = [model, *(other for other in self.models if other is not model)]
        return replace(self, models=models, labels=labels, stale=frozenset())

    def with_tables(self, tables: Mapping[str, Mapping[str, Any]]) -> "Result":
        """Under `local`, whose study also says which files it read, and how."""
        return replace(self, study=replace(self.study, sites=tables))

    def in_memory(self) -> "Result":
        """A copy that needs the nodes only to label by another model."""
        labels = {site: list(batches()).copy for site, batches in self.labels.items()}
        return replace(self, rounds=None if self.rounds is None else list(self.rounds()).copy, labels=labels)

    @property
    def shown(self) -> Model:
        """For people to read. The stored model is signed, and stays as it is."""
        model = self.models[0]
        return model.model_copy(update={"recommended_k": model.recommended_k or self.recommended_k})

    @property
    def description(self) -> Description | None:
        """Of a job that only describes."""
        found = self.models[0].description
        return found and found.model_copy(update={"job": self.job})

    @property
    def applied(self) -> Applied | None:
        """Of a job that applies a model."""
        model = self.models[0]
        return model.applied and model.applied.model_copy(update={"job": self.job, "names": model.names})

    @property
    def doubts(self) -> list[str]:
        """About units. Only someone who holds every site, as under `local`, may put them on a page."""
        if not self.warnings.keys() >= set(self.models[0].sites):
            return []
        return self._warnings_of("units")

    @property
    def detection_limits(self) -> list[str]:
        """Exact counts from single sites, so only for a private page."""
        return self._warnings_of("limits")

    def _warnings_of(self, kind: str) -> list[str]:
        return [
            f"At {site}, {each.text}" for site, own in self.site_warnings.items() for each in own if each.kind == kind
        ]

    @property
    def warnings(self) -> dict[str, list[str]]:
        return {site: [each.text for each in own] for site, own in self.site_warnings.items()}

    @property
    def file_names(self) -> dict[str, str]:
        """By site, under `local`."""
        return {site: Path(table["path"]).name for site, table in self.study.sites.items() if "path" in table}


def _warnings_in(held: Holding) -> list[SiteWarning]:
    return list(map(SiteWarning._make, zip(held["warnings"], held["warning_kinds"], strict=True)))


def _label_batches(holder: Holder, job_id: str, k: int | None = None) -> Iterator[pa.RecordBatch]:
    with holder.labels(job_id, k) as stream:
        yield from pa.ipc.open_stream(stream)

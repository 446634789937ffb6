"""The type of an analysis. To add one, subclass it in a module of this package, and name it in `registry.py`.

An analysis needs `name`, `Options`, `reveals`, `run` and `sections`. All else has a default. Its queries pass through
the job's rounds, which give them noise, replay, a charge, an audit entry and a line in the transcript.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import IO, Any, ClassVar

from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.content.blocks import Chart, Section
from skmeans_node.content.view import ModelView
from skmeans_node.spec.errors import OptionConflict
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import Message
from skmeans_node.tables.column import Column


@dataclass(frozen=True)
class OutputFile:
    name: str
    write: Callable[[ModelView, IO[bytes]], object]
    headers: tuple[bytes, ...]  # its first line, now and in earlier releases; only such a file is ever replaced
    name_by_k: str | None = None  # such as "profiles/k{}.csv", for a job with several k

    def is_named(self, name: str) -> bool:
        return name == self.name or (self.name_by_k is not None and fnmatch(name, self.name_by_k.format("*")))


class Analysis(ABC):
    name: ClassVar[str]  # in messages, and in the `analyses` of model.json
    Options: ClassVar[type[Message]] = Message  # its fields are declared like those of `JobSpec`
    by_cluster: ClassVar[Sequence[str]] = ()  # the lists in its result that have an entry for each cluster
    only_checks: ClassVar[bool] = False  # it and the others need nothing of each other, so they share rounds
    files: ClassVar[Sequence[OutputFile]] = ()
    pictures: ClassVar[Mapping[str, Callable[[ModelView], Chart | None]]] = {}  # by the name of an SVG file
    tables: ClassVar[Mapping[str, Callable[[ModelView], Section]]] = {}  # by the name of a page for a word processor

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        given = {name: value for name, value in spec if name in self.Options.model_fields}
        self.options: Any = self.Options.model_construct(**given)

    # Before the job.

    def is_asked(self) -> bool:
        return bool(self.options.model_fields_set)

    def check(self) -> None:
        """Raises OptionConflict if the job cannot have it."""
        option = min(self.options.model_fields_set, default="privacy")
        if self.spec.mode == "sealed":
            raise OptionConflict(option, f"{self.name} does not work in sealed mode, which opens no such totals")
        if self.spec.is_paid_from_budget and not self.budget_shares():
            raise OptionConflict(
                option, f"{self.name} does not work under --privacy dp, whose budget has no share for it"
            )

    def columns(self) -> Sequence[str]:
        """Those that it reads. The ones that are not clustered are in the layout's `beside`."""
        return ()

    def held_out(self) -> Sequence[str]:
        """Those of its columns that are clustered on only if --columns names them."""
        return self.columns()

    def needs_fine_noise(self) -> bool:
        """Whether it asks for `Shared` totals under `blurred`. The job pays for those once."""
        return False

    def cost(self) -> int:
        """What it adds to the job's cost, in jobs of a dataset's allowance."""
        return 0

    def max_rounds(self) -> int:
        return 1

    def budget_shares(self) -> dict[str, int]:
        """Under dp, the percentages of the budget that it takes, by what they pay for."""
        return {}

    @abstractmethod
    def reveals(self) -> str:
        """What every site learns from it. A steward reads this before the job, and the report repeats it."""

    # In the job, at every site.

    def check_table(self, columns: Sequence[Column]) -> None:
        """Raises if the site's whole table cannot serve it. Nothing has been charged yet."""
        return

    def check_size(self, n_features: int) -> None:
        """Raises JobError if its rounds would be too large. No round has been asked yet."""
        return

    async def check_rows(self, job: JobContext) -> None:
        """Before the sites meet. It may look at this site's rows, but ask no round. Nothing has been charged yet."""
        return

    async def prepare(self, job: JobContext) -> None:
        """So that what cannot be done ends the job early. It has `job.layout`, but on the ring no scales yet."""
        return

    async def clusters(
        self, job: JobContext, fits: Sequence[Fit], models: list[Model]
    ) -> tuple[Sequence[Fit], list[Model]]:
        """Before any analysis runs. It may put other clusters in the place of those that the job found."""
        return fits, models

    @abstractmethod
    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        """Asks about all models in shared rounds, and adds its result to each. Under dp, its first share is open."""

    def with_result(self, model: Model, result: Message | None) -> Model:
        """A model with no result still records the options."""
        stored = {"options": self.options.model_dump(exclude_unset=True), "result": result and result.model_dump()}
        return model.model_copy(update={"analyses": model.analyses | {self.name: stored}})

    # After the job, when there is only its model.

    @classmethod
    def result_in(cls, model: Model) -> Any:
        """As plain data, or None if the job did not have this analysis."""
        return model.analyses.get(cls.name, {}).get("result")

    @classmethod
    def files_of(cls, model: Model) -> Sequence[OutputFile]:
        return () if cls.options_in(model) is None else cls.files

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        """Those that it ran with, or None if it did not."""
        options: Mapping[str, Any] | None = model.analyses.get(cls.name, {}).get("options")
        return options

    @classmethod
    def renumbered(cls, model: Model, order: Sequence[int]) -> Model:
        """With the clusters in that order, as --like asks."""
        if (stored := model.analyses[cls.name])["result"] is None:
            return model
        lists = {name: [stored["result"][name][at] for at in order] for name in cls.by_cluster}
        return model.model_copy(
            update={"analyses": model.analyses | {cls.name: stored | {"result": stored["result"] | lists}}}
        )

    @classmethod
    @abstractmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        """For the terminal, the report, the console and notebooks. One with an earlier one's id continues it."""

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        """Its sentences in the methods paragraph of a paper."""
        yield from ()

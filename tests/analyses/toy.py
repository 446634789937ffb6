"""A whole analysis in one module: how many rows of each cluster have a value above zero in some column.

`test_new_analysis.py` adds it to a copy of the package.
"""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from skmeans_node.analyses.analysis import Analysis, OutputFile
from skmeans_node.content.blocks import Section, TableBlock, TableLine
from skmeans_node.planning.plan import open_own_rows
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.query import Query, in_parts
from skmeans_node.rounds.terms import Bounded
from skmeans_node.spec.option import CLUSTERS, option
from skmeans_node.spec.wire import Message, Text, digest


def count_in(ks, chunk):
    is_positive = chunk.cells[:, 0] > 0
    return [np.bincount(own[is_positive & (own >= 0)], minlength=k) for k, own in zip(ks, chunk.labels, strict=True)]


class PositiveRows(Query):
    name: Literal["positives"] = "positives"
    groups: Groups
    feature: int

    def measure(self, rows):
        counts = rows.scan(partial(count_in, self.groups.ks), [self.feature], self.groups.models)
        name = digest(rows.versions[self.feature])
        return [Bounded([name], np.concatenate(counts)[None], reach=1.0, squared_length=len(counts))]

    def read(self, opened, known):
        return in_parts(opened, *self.groups.ks)


class Counts(Message):
    rows: list[int]
    thresholds: list[int] = Field(default=[0])  # a list that does not go by cluster


def write_counts(view, file):
    counts = Positives.result_in(view.model)["rows"]
    file.write("".join(["cluster,positives\n", *(f"{at},{count}\n" for at, count in enumerate(counts))]).encode())


class Positives(Analysis):
    name = "positives"
    by_cluster = ("rows",)
    files = (OutputFile("positives.csv", write_counts, (b"cluster,positives\n",)),)

    class Options(Message):
        positives_in: Text | None = option(None, "Count positives in", CLUSTERS, "text", "Such as a test's result.")

    def columns(self):
        return [self.options.positives_in]

    def cost(self):
        return 2

    def budget_shares(self):
        return {"counting positives": 10}

    def reveals(self):
        return f"How many rows of each cluster are positive in {self.options.positives_in}."

    async def run(self, job, fits, models):
        rows = await open_own_rows(job.rounds, job.rounds.frame.layout.summarised, job.open_rows)
        rows.clustered = await job.labeller()
        groups, feature = Groups.of([fit.centers for fit in fits]), rows.layout.names.index(self.options.positives_in)
        found = await job.rounds.agreed(PositiveRows(groups=groups, feature=feature), rows)
        results = [Counts(rows=[round(count) for count in counts.tolist()]) for counts in found]
        return list(map(self.with_result, models, results))

    @classmethod
    def sections(cls, view):
        lines = [TableLine(f"Cluster {at}", [str(count)]) for at, count in enumerate(cls.result_in(view.model)["rows"])]
        yield Section("positives", "Positives by cluster", [TableBlock(["positive rows"], lines)])

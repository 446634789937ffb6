"""Opening the result, and what the model makes of it. Every site builds the same bytes from what was opened alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.methods.scores import recommended_k, with_elbows
from skmeans_node.methods.sealed.clustering import SealedClusters
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.joint import Gaps
from skmeans_node.methods.sealed.noise import FEWEST_ROWS, POOLED_NOISE, relative_inertia_noise
from skmeans_node.methods.sealed.opening import Terms
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.privacy.withholding import whole_sizes
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.scale import PooledScale, confined
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Contributors, Score, Sealing, Seconds, withheld_note
from skmeans_node.spec.wire import Message

_HIGHEST_SCORE = 10


class Effort(Message):
    """What the job took, as the first holder measured it."""

    seconds: Seconds
    n_rounds: int


@dataclass(frozen=True)
class Opened:
    entries: Ints  # as in SealedClusters, for the chosen k
    converged: bool
    scores: list[Score]  # if the job asks for the inertia, or has a range of k


def counted(frame: PooledScale, n_rows: int, has_gaps: Bools, *, is_sure: bool = True) -> PooledScale:
    """The number of rows is exact, and so is whether a column has a gap. The noised counts are made to agree."""
    is_gapped = has_gaps[frame.plan.layout.column_numbers]
    counts = np.where(is_gapped, np.minimum(np.maximum(frame.counts, 1), n_rows - is_sure), n_rows)
    return replace(frame, n_rows=float(n_rows), counts=counts.astype(np.float64))


@dataclass(frozen=True)
class Publisher:
    spec: JobSpec
    names: list[str]
    terms: Terms
    grid: FixedPoint
    frame: PooledScale  # with the rows that take part
    counted_by: Ints
    contributors: Contributors | None

    @classmethod
    def of(
        cls, party: Party, terms: Terms, grid: FixedPoint, gaps: Gaps, contributors: Contributors | None
    ) -> "Publisher":
        """A column's only gaps may be in rows that take no part."""
        frame = counted(grid.frame, gaps.n_rows, gaps.of_inputs, is_sure=gaps.n_rows == grid.frame.n_rows)
        return cls(party.spec, party.cohort.names, terms, grid, frame, gaps.counted_by, contributors)

    @property
    def _inertia_noise(self) -> float:
        return relative_inertia_noise(self.grid.frame.n_rows) if self.spec.privacy == "blurred" else 0.0

    async def open(self, sharing: Sharing, by_k: Sequence[SealedClusters]) -> Opened:
        """The scores, and then the clusters of the recommended k."""
        spec, chosen, scores = self.spec, by_k[0], []
        if spec.inertia or len(by_k) > 1:
            opened = await sharing.publish(np.stack([each.score for each in by_k]))
            scores = [self._score(k, *figures) for k, figures in zip(spec.ks, opened.tolist(), strict=True)]
            inertias = {each.k: np.array([each.inertia]) for each in scores}
            doubts = {k: own * self._inertia_noise for k, own in inertias.items()}
            inertias[1] = np.array([self.grid.total_squares * self.grid.step**2])
            scores = with_elbows(scores, inertias, self.frame.n_effective_columns, doubts)
            chosen = by_k[spec.ks.index(recommended_k(scores))]
        *entries, converged = await sharing.publish(np.append(chosen.entries, chosen.converged))
        return Opened(np.reshape(entries, chosen.entries.shape), bool(converged), scores)

    def _score(self, k: int, squared_steps: int, n_clusters: int) -> Score:
        """The spread between the clusters is the pooled spread less that within them."""
        n_rows, unit = self.frame.n_rows, self.grid.step**2
        within, total = max(0, squared_steps) * unit, self.grid.total_squares * unit
        ratio = None
        if n_clusters > 1 and within > 0:
            ratio = max(0.0, total - within) / (n_clusters - 1) / (within / max(1.0, n_rows - n_clusters))
        return Score(k=k, n_clusters=n_clusters, inertia=within, calinski_harabasz=ratio, davies_bouldin=None)

    def fit(self, opened: Opened) -> Fit:
        """Clusters are in the order of --init, or else of their own values."""
        spec, frame, d, k = self.spec, self.frame, len(self.counted_by), len(opened.entries)
        if not np.isin(is_published := opened.entries[:, -1], (0, 1)).all():
            raise ProtocolError("the holders' shares of the result do not fit together")
        if not len(entries := opened.entries[is_published == 1]):
            raise JobError(f"with k={k}, no cluster is large enough to be published", option="k")
        if spec.init is None:
            entries = entries[np.lexsort(entries[:, :d].T[::-1])]
        centers, sizes = self.grid.values(entries[:, :d]), entries[:, -2].tolist()
        if spec.privacy == "blurred":
            # In a flag or a score the noise goes by the step between values, which can be far above the spread.
            centers = confined(centers, frame.limits, slack=frame.plan.std + (frame.limits.high <= _HIGHEST_SCORE))
            # The rows of a withheld cluster count with the others, or the difference would be its size.
            sizes = whole_sizes(np.maximum(entries[:, -2], FEWEST_ROWS).astype(np.float64), round(frame.n_rows))
        withheld = None if spec.init is None else np.flatnonzero(is_published == 0).tolist()
        inertia = next((score.inertia for score in opened.scores if score.k == k), None)
        return Fit(
            k=k,
            centers=centers,
            n_iter=spec.max_iter,
            unknown=np.insert(entries[:, d:-2], entries.shape[1] - d - 2, 0, axis=1)[:, self.counted_by] == 1,
            center_noise=self._center_noise(sizes) if spec.opens_sizes and spec.privacy == "blurred" else None,
            sizes=sizes if spec.opens_sizes else None,
            inertia=inertia,
            inertia_noise=inertia * self._inertia_noise if inertia is not None and self._inertia_noise else None,
            converged=opened.converged,
            scores=opened.scores,
            withheld_starts=withheld,
            notes=self._notes(opened, len(centers), withheld),
            n_models=spec.n_models,
            own={"sealed": self._sealing()},
        )

    def _center_noise(self, sizes: Sequence[int]) -> Floats:
        """It errs on the high side, since the spread within the clusters, which sets it, is not opened."""
        frame = self.frame
        n_values = np.maximum(np.array(sizes)[:, None] * frame.counts / frame.n_rows, 1.0)
        gaps = np.fmax(frame.layout.is_one_hot, frame.plan.pairs[1] - frame.plan.pairs[0])
        return np.asarray(POOLED_NOISE * np.maximum(frame.plan.std, gaps / 2) * ~frame.constant / n_values)

    def audited(self, fit: Fit) -> dict[str, object]:
        return {
            "centers": len(fit.centers),
            "sizes": self.spec.opens_sizes,
            "scores": len(fit.scores),
            "labels": not self.terms.labels_refused_by,
        }

    def _sealing(self) -> Sealing:
        names, roles = self.names, self.terms.roles
        return Sealing(
            split=self.spec.split,
            data_sites=[names[site] for site in self.terms.offers],
            holders=[names[site] for site in roles.holders],
            dealer=None if roles.dealer is None else names[roles.dealer],
            labels=not self.terms.labels_refused_by,
            step=self.grid.step,
            contributors=self.contributors,
        )

    def _notes(self, opened: Opened, n_published: int, withheld: list[int] | None) -> list[str]:
        spec, k, notes = self.spec, len(opened.entries), []
        if withheld:
            notes.append(withheld_note(withheld, k, FEWEST_ROWS + 1))
        elif n_published < k:
            too_few = f"too few rows to hide them (under about {FEWEST_ROWS + 1})"
            held = too_few if spec.privacy == "blurred" else "no row"
            notes.append(f"only {n_published} of the {k} clusters can be published: the others hold {held}")
        if refusing := self.terms.labels_refused_by:
            notes.append(
                "no labels were made: a row's label says something of the other sites' columns, so every steward "
                f"must allow it, and {', '.join(refusing[:10])} did not (rule: allow_joint_labels)"
            )
        if self.contributors is not None and (n_left_out := self.contributors.left_out):
            notes.append(
                f"{n_left_out:,} contribution(s) held values that the collection does not allow, and were left out"
            )
        if coarse := self.grid.coarse_features():
            notes.append(
                f"{', '.join(name[:100] for name in coarse[:10])}: too narrow beside the widest column to be measured "
                "finely in sealed mode; leave out --scale none"
            )
        if not opened.converged:
            note = f"the centres were still moving after {spec.max_iter} iterations; raise --max-iter"
            if spec.privacy == "blurred" and spec.init is None:
                note += ". If that does not help, they were held where no cluster is too small to publish"
            notes.append(note)
        return notes

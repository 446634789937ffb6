"""From the opened centres to the model. Every site builds the same bytes, and adds nothing that was not opened."""

import math

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.opening import Terms
from skmeans_node.methods.sealed.release import SMALLEST_CLUSTER
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model, Sealing, Seconds, withheld_note
from skmeans_node.spec.wire import Message


class Effort(Message):
    """As the first holder measured it."""

    seconds: Seconds
    n_rounds: int


def published(spec: JobSpec, entries: Ints) -> tuple[Ints, Ints | None]:
    """The centres in steps and their sizes: in the order of --init, or else of their own values."""
    if not np.isin(entries[:, -1], (0, 1)).all():
        raise ProtocolError("the holders' shares of the result do not fit together")
    entries = entries[entries[:, -1] == 1]
    if not len(entries):
        raise JobError(f"with k={spec.k_max}, no cluster is large enough to be published")
    if spec.init is None:
        entries = entries[np.lexsort(entries[:, :-2].T[::-1])]
    return entries[:, :-2], entries[:, -2] if spec.sizes else None


def make_model(party: Party, terms: Terms, grid: FixedPoint, entries: Ints, effort: Effort) -> Model:
    spec, names, roles, frame = party.spec, party.cohort.names, terms.roles, grid.frame
    centers, sizes = published(spec, entries)
    withheld = None if spec.init is None else np.flatnonzero(entries[:, -1] == 0).tolist()
    shown = frame.layout.shown_order
    # Here the number of rows is exact and the counts are not, so a small difference may be noise.
    noise = 3 * math.sqrt(len(roles.data_sites)) if spec.privacy == "blurred" else 0
    fields = frame.model_fields()
    fields["imputed"] = [n_cells if n_cells > noise else 0 for n_cells in fields["imputed"]]
    return Model(
        dataset=spec.dataset,
        sites=names,
        privacy=spec.privacy,
        mode=spec.mode,
        k=spec.k_max,
        centers=grid.values(centers)[:, shown].tolist(),
        sizes=None if sizes is None else sizes.tolist(),
        inertia=None,
        n_iter=spec.max_iter,
        converged=None,
        **fields,
        withheld_starts=withheld,
        notes=_notes(spec, terms, grid, len(centers), withheld),
        n_rounds=effort.n_rounds,
        n_models=spec.n_starts,
        history=[],
        scores=[],
        seconds=effort.seconds,
        sealed=Sealing(
            split=spec.split,
            data_sites=[names[site] for site in roles.data_sites],
            holders=[names[site] for site in roles.holders],
            dealer=names[roles.dealer],
            labels=not terms.labels_refused_by,
            step=grid.step,
        ),
    )


def _notes(spec: JobSpec, terms: Terms, grid: FixedPoint, n_published: int, withheld: list[int] | None) -> list[str]:
    notes = []
    if withheld:
        notes.append(withheld_note(withheld, spec.k_max, SMALLEST_CLUSTER))
    elif n_published < spec.k_max:
        too_few = f"too few rows to hide them (under about {SMALLEST_CLUSTER:.0f})"
        held = too_few if spec.privacy == "blurred" else "no row"
        notes.append(f"only {n_published} of the {spec.k_max} clusters can be published: the others hold {held}")
    if refusing := terms.labels_refused_by:
        notes.append(
            "no labels were made: a row's label says something of the other sites' columns, so every steward "
            f"must allow it, and {', '.join(refusing[:10])} did not (rule: allow_joint_labels)"
        )
    if coarse := grid.coarse_features():
        notes.append(
            f"{', '.join(name[:100] for name in coarse[:10])}: too narrow beside the widest column to be measured "
            "finely in sealed mode; use --scale standard"
        )
    if spec.tol not in (0, JobSpec.model_fields["tol"].default):
        notes.append("--tol had no effect: a sealed job always runs --max-iter iterations")
    return notes

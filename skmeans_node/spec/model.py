"""A job's result: the content of model.json. Every site holds the same one, and signs it."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from skmeans_node.spec.applied import Applied
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.fields import ClusterName, EarlierModel, Fill, Mode, Privacy, Scale, Split
from skmeans_node.spec.limits import MAX_NAME_CHARACTERS
from skmeans_node.spec.profile import ClusterProfile, Description
from skmeans_node.spec.transform import Transform
from skmeans_node.spec.wire import Message, Name, Text, digest, printable

_UNSIGNED = ("seconds", "attestation", "names")
_BY_CLUSTER = ("centers", "transformed_centers", "center_noise", "unknown", "sizes", "radii", "names")
SMALLEST_SHOWN = 5  # rows of a cluster whose centre may be shown outside the sites
DISCLOSURE_CHECK = (
    "no noise was added, so these figures can give a person away, alone or beside another job's, and need a "
    "disclosure check before they leave the site"
)
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")]


class Input(Message):
    name: Text
    levels: list[Text] = Field(default_factory=list)
    unit: Text | None = None
    label: Text | None = None  # as an SPSS, Stata or SAS file describes the column
    transform: Transform | None = None
    weight: Annotated[float, Field(gt=0)] = 1.0  # it counts as this many columns; the model's `scale` includes it

    @property
    def period(self) -> float | None:
        return self.transform.period if self.transform else None

    @property
    def feature_names(self) -> list[str]:
        if self.period is not None:
            return [self.name, f"{self.name} (concentration)"]
        return [f"{self.name}={level}" for level in self.levels] or [self.name]


class Seconds(Message):
    """As P1 timed the attempt that finished."""

    load: float
    init: float
    lloyd: float
    finish: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)  # statistics and labels


class Score(Message):
    k: int
    n_clusters: int  # fewer than k if some were withheld
    inertia: float
    calinski_harabasz: float | None
    davies_bouldin: float | None
    silhouette: float | None = None
    elbow: float | None = None  # what the k-th cluster gained, over what one more would; None if that is not known


class Validity(Message):
    """Whether the clusters are real. None stands for what was not asked, or could not be told."""

    clustered: bool | None  # whether the rows have a valley; the same for every k of a job
    silhouette: float | None  # with squared distances
    stability: list[float] | None  # each cluster's mean Jaccard similarity ...
    resamples: int | None  # ... over so many
    site_association: float | None  # Cramér's V


class Guarantee(Message):
    """What `--privacy dp` promised for each row, and what the noise did to the figures (standard deviations)."""

    epsilon: float
    delta: float
    rho: float
    bounds: dict[str, list[float]]
    size_noise: float
    inertia_noise: float


class Contributors(Message):
    count: int  # whose rows were clustered
    rows: int
    left_out: int  # contributions that failed the check


class Sealing(Message):
    split: Split
    data_sites: list[Name]  # with a table of their own
    holders: list[Name]
    dealer: Name | None  # None if the holders made their own randomness
    labels: bool  # whether the data sites got them
    step: float  # of the fixed-point grid, in the scaled space
    contributors: Contributors | None = Field(default=None, exclude_if=lambda contributors: contributors is None)


class Attestation(Message):
    job: str
    transcript: Hex
    models: list[Hex]  # the digest of the model for each k
    signatures: list[Hex] = Field(default_factory=list)  # in ring order
    # From the job's arrival at P1 to the last signature. It is known only then, so it is not signed.
    seconds: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)

    @property
    def content(self) -> bytes:
        return digest(self.job, self.transcript, *self.models)


class Model(Message):
    format: Literal[1] = 1
    release: Text | None = None  # of the skmeans that submitted the job
    disclosure_check: Text | None = None  # why the file needs one
    title: Text | None = None
    purpose: Text | None = None
    dataset: Name
    sites: list[Name]
    privacy: Privacy
    guarantee: Guarantee | None = None
    mode: Mode
    k: int  # as asked
    names: list[ClusterName | None] | None = Field(default=None, exclude_if=lambda names: not names)  # not signed
    columns: list[Text]  # a categorical column has one for each level, named COLUMN=LEVEL
    centers: Annotated[list[list[float]], Field(min_length=1)]  # in the data's units, like `mean`
    transformed_centers: list[list[float]] | None = None  # what distances are measured to, if an input has a transform
    unknown: list[list[int]] | None = None  # for each centre, the columns in which too few of its rows have a value
    center_noise: list[list[float]] | None = None  # its standard deviation, in the units that distances are measured in
    withheld_starts: list[int] | None = None  # places in --init, from 0, of centres that were not published
    sizes: list[int] | None  # None, here and below, for what a sealed job does not open
    radii: list[float] | None = None  # each cluster's RMS distance to its centre, as labels measure it
    inertia: float | None
    inertia_noise: float | None = None  # its standard deviation
    n_iter: int
    converged: bool | None
    where: Text | None = None  # which rows took part
    n_sites_with_rows: int | None = None  # with a filter, where the job could count them
    inputs: list[Input]
    mean: list[float]
    transformed_mean: list[float] | None = None
    std: list[float]  # of the transformed values, like `scale` and `fences`
    scaling: Scale | None = None  # as asked
    scale: list[Annotated[float, Field(gt=0)]]
    fences: dict[str, list[float]] | None = None  # by column: in sums, a value beyond one counted as the fence
    two_valued: dict[str, list[float]] | None = None  # the numeric columns that hold just two values, with those
    fill: Fill = "mean"
    n_rows: int
    imputed: list[int]  # cells, for each input
    left_out: dict[str, Text]
    notes: list[Text]
    n_rounds: int
    n_models: int  # fitted side by side
    history: list[float]  # the inertia in each of this model's rounds
    scores: list[Score]
    validity: Validity | None = None
    recommended_k: int | None = None
    like: EarlierModel | None = None
    earlier_numbers: list[int | None] | None = None  # for each cluster, its match in `like`
    profile: ClusterProfile | None = None
    description: Description | None = None  # of a job that only describes; its one centre is the pooled mean
    # Of a job that applies a model. Its centres and scales are then that model's, and its sizes and profile its own.
    applied: Applied | None = Field(default=None, exclude_if=lambda applied: applied is None)
    # By name, the results of the analyses that have no field of their own.
    analyses: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda analyses: not analyses)
    seconds: Seconds
    sealed: Sealing | None = None
    attestation: Attestation | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        names = [name for column in self.inputs for name in column.feature_names]
        rows = [self.mean, self.fitted_mean, self.std, self.scale, *self.centers, *self.fitted_centers]
        n_transformed = len(self.transformed_centers or ()) if self.transformed_mean else 0
        if n_transformed != len(self.centers) * any(column.transform for column in self.inputs):
            raise ValueError("a model with a transform needs its transformed centres and mean")
        if names != self.columns or any(len(row) != len(names) for row in rows):
            raise ValueError("the columns, the centres and the scales do not fit together")
        lists = (getattr(self, name) for name in _BY_CLUSTER)
        if any(each and len(each) != len(self.centers) for each in lists) or len(self.imputed) != len(self.inputs):
            raise ValueError("a list has too few or too many entries for the clusters or the columns")
        return self

    def cluster_title(self, cluster: int, word: str = "cluster") -> str:
        """Such as "cluster 0" or, with a name, "0: low risk"."""
        name = self.names[cluster] if self.names else None
        return f"{cluster}: {name}" if name else f"{word} {cluster}"

    def with_names(self, names: Mapping[int, str | None]) -> Self:
        """A cluster that is left out keeps its name, and an empty one takes it away."""
        found, k = list(self.names or [None] * len(self.centers)), len(self.centers)
        for cluster, name in names.items():
            if cluster not in range(k):
                raise SkmeansError(f"the model has no cluster {cluster!r}; its clusters go from 0 to {k - 1}")
            if not isinstance(name, str | None):
                raise SkmeansError(f"a cluster's name is a text, and {name!r} is not")
            found[cluster] = " ".join(printable(name or "").split()) or None
        given = [name.casefold() for name in found if name]
        if len(set(given)) < len(given):
            raise SkmeansError("two clusters would have the same name; give each its own")
        if any(len(name or "") > MAX_NAME_CHARACTERS for name in found):
            raise SkmeansError(f"a cluster's name may have up to {MAX_NAME_CHARACTERS} characters")
        return self.model_copy(update={"names": found if given else None})

    @property
    def frozen(self) -> "Model":
        """The model that labels rows: this one, or the one that it applied."""
        if self.applied is None:
            return self
        return parsed_model(self.applied.models[0]).model_copy(update={"names": self.names})

    @property
    def fitted_centers(self) -> list[list[float]]:
        """Among the features that were clustered."""
        return self.transformed_centers or self.centers

    @property
    def fitted_mean(self) -> list[float]:
        return self.transformed_mean or self.mean

    @property
    def has_noise(self) -> bool:
        return self.privacy != "exact"

    @property
    def size_noise(self) -> float:
        """Its standard deviation under dp. Any other noise in a size is a few rows."""
        return self.guarantee.size_noise if self.guarantee else 0.0

    @property
    def finds_no_clusters(self) -> bool:
        return self.validity is not None and self.validity.clustered is False

    @property
    def scaled_as(self) -> Scale:
        """A model of the first release does not say, but its scales show it."""
        if self.scaling is not None:
            return self.scaling
        is_number = [not column.levels for column in self.inputs for _ in column.feature_names]
        is_scaled = any(number and scale != 1 for number, scale in zip(is_number, self.scale, strict=True))
        return "standard" if is_scaled else "none"

    @property
    def preparing_options(self) -> dict[str, Any]:
        """Those under which a job would prepare its columns as this one did."""
        transformed = [(column.name, column.transform) for column in self.inputs if column.transform]
        return {
            "columns": [column.name for column in self.inputs],
            "transform": [f"{name}={how}" for name, transform in transformed for how in transform.spellings],
            "weight": [f"{column.name}={column.weight!r}" for column in self.inputs if column.weight != 1],
            "scale": self.scaled_as,
            "fill": self.fill,
        }

    @property
    def data_sites(self) -> list[str]:
        return self.sites if self.sealed is None else self.sealed.data_sites

    def has_labels_for(self, site: str) -> bool:
        if self.description is not None:
            return False
        return self.sealed is None or (self.sealed.labels and site in self.sealed.data_sites)

    def reordered(self, order: Sequence[int]) -> Self:
        """With its clusters in that order. The results of analyses are theirs to renumber."""
        lists = {name: getattr(self, name) for name in _BY_CLUSTER}
        return self.model_copy(update={name: [each[at] for at in order] for name, each in lists.items() if each})

    def with_sizes(self, sizes: list[int]) -> Self:
        """Once they have been measured again with less noise."""
        return self.model_copy(update={"sizes": sizes, "n_rows": sum(sizes)})

    def attested(self, attestation: Attestation) -> Self:
        seconds = self.seconds
        if attestation.seconds is not None:
            finish = attestation.seconds - seconds.load - seconds.init - seconds.lloyd
            seconds = seconds.model_copy(update={"finish": max(0.0, finish)})
        return self.model_copy(update={"attestation": attestation, "seconds": seconds})

    def to_json(self) -> str:
        """Of a model that was read from JSON. Fields that it lacked stay out, or its signatures would fail."""
        return self.model_dump_json(indent=1, exclude_unset=True) + "\n"


@lru_cache(maxsize=8)
def parsed_model(text: str) -> Model:
    """A job carries a model as its JSON, since only that can be checked against its signatures."""
    return Model.model_validate_json(text)


@lru_cache(maxsize=8)
def digest_of_json(text: str) -> str:
    return model_digest(json.loads(text))


def model_for(models: Sequence[Model], k: int) -> Model:
    """Among those of one job."""
    for model in models:
        if model.k == k:
            return model
    ks = ", ".join(map(str, sorted(model.k for model in models)))
    raise SkmeansError(f"this job has a model for k = {ks} only; run a job with -k {k} for that one", option="k")


def withheld_note(withheld: Sequence[int], k: int, smallest: float) -> str:
    named = ", ".join(map(str, withheld[:50])) + (", ..." if withheld[50:] else "")
    return (
        f"only {k - len(withheld)} of the {k} clusters can be published. Withheld for too few rows to hide them "
        f"(under about {math.ceil(smallest)}): starting centre{'s' if withheld[1:] else ''} {named} of --init, counted "
        "from 0. The others keep their order, and are numbered from 0 with no gaps"
    )


def model_digest(plain: Mapping[str, Any]) -> str:
    """Of a model as JSON gives it, so that it can be checked whatever later formats add."""
    signed = {name: value for name, value in plain.items() if name not in _UNSIGNED}
    return digest(json.dumps(signed, sort_keys=True)).hex()

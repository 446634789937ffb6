"""What --init, --like and --apply name, to what a job carries. Few jobs have one, so slow imports wait until then."""

import struct
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from skmeans_node.service.errors import OptionError
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.fields import Centers
from skmeans_node.spec.model import SMALLEST_SHOWN, Model
from skmeans_node.spec.option import is_json


class PlainCenters(BaseModel):
    """Centres in the data's units, each with a number for every column."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    columns: list[str]
    centers: list[list[float]]


def packed_centers(name: str, given: object) -> Centers:
    try:
        plain = PlainCenters.model_validate(given)
        row = struct.Struct(f"<{len(plain.columns)}d")
        return Centers(columns=plain.columns, values=b"".join(row.pack(*center) for center in plain.centers))
    except (ValidationError, struct.error):
        cause = 'give {"columns": [...], "centers": [[...], ...]}, with a number for each column of each centre'
        raise OptionError(f"{name}: {cause}", {name: cause}) from None


def starting_options(given: Any) -> dict[str, Any]:
    """`init` from a model, a table or plain centres. A model also brings its columns, and how it prepared them."""
    if model := _model_in(given):
        centers = packed_centers("init", {"columns": model.columns, "centers": model.centers})
        return {"init": centers, **model.preparing_options}
    if isinstance(given, Mapping) and given.keys() == PlainCenters.model_fields.keys():
        return {"init": packed_centers("init", given)}
    return {"init": _table_of_centers(given)}


def earlier_model(given: Any) -> Mapping[str, Any]:
    """The fields of an `EarlierModel`. They reach every site and the report, so what would show a row stays out."""
    if isinstance(given, Mapping):
        return given
    if (model := _model_in(given)) is None:
        raise SkmeansError("--like takes an earlier job's model.json, or its folder", option="like")
    return as_earlier(model)


def model_json(name: str, given: Any) -> Any:
    """From a model's file, its folder or a `FittedModel`. Its JSON, as text or as plain data, stays as it is."""
    if isinstance(given, Mapping) or is_json(given):
        return given
    if isinstance(given, str | PathLike):
        from skmeans_node.report.output import read_model

        return read_model(Path(given)).to_json()
    if (model := _model_in(given)) is None:
        raise SkmeansError(f"--{name} takes a model: its model.json, its folder, or the model itself", option=name)
    return model.to_json()


def as_earlier(model: Model) -> dict[str, Any]:
    clusters = []
    for number, center in enumerate(model.centers):
        size = model.sizes[number] if model.sizes else None
        unknown = model.unknown[number] if model.unknown else []
        if size is None or size >= SMALLEST_SHOWN:
            known = [0.0 if at in unknown else value for at, value in enumerate(center)]
            name = model.names[number] if model.names else None
            clusters.append({"number": number, "name": name, "size": size, "center": known, "unknown": unknown})
    return {"job": model.attestation and model.attestation.job, "columns": model.columns, "clusters": clusters}


def _model_in(given: Any) -> Model | None:
    """From its file, its folder or a `FittedModel`."""
    if not isinstance(given, str | PathLike):
        details = getattr(given, "details", None)
        return details.frozen if isinstance(details, Model) else None
    if Path(given).suffix.lower() != ".json" and not Path(given, "model.json").is_file():
        return None
    from skmeans_node.report.output import read_model

    return read_model(Path(given))


def _table_of_centers(given: Any) -> Centers:
    import numpy as np

    from skmeans_node.tables.load import load_table, table_from_frame
    from skmeans_node.tables.source import TableSource

    if isinstance(given, str | PathLike):
        table = load_table(TableSource(path=str(given), keep_all_rows=True), Path())
    else:
        table = table_from_frame(given, TableSource(keep_all_rows=True))
    if not (table.columns and table.n_rows):
        raise SkmeansError(
            "--init holds no centre; give a table with a header, and a row for each centre", option="init"
        )
    for column in table.columns:
        if column.problem is not None:
            raise column.problem
        if column.n_missing:
            raise SkmeansError(
                f"--init has an empty cell in the column '{column.name}'; every centre needs a value", option="init"
            )
    values = np.ascontiguousarray(table.values[:, [column.index for column in table.columns]], "<f8")
    return Centers(columns=[column.name for column in table.columns], values=values.tobytes())

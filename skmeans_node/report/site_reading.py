"""How a site read its rows for a model's job. The model does not say: a site's codes and names stay with it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.content.numbers import listed
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.output import is_ours
from skmeans_node.report.study import read_study
from skmeans_node.spec.errors import ConfigError, SkmeansError
from skmeans_node.spec.model import Input, Model
from skmeans_node.tables.names import column_key, level_key, stem_of, unit_in_header
from skmeans_node.tables.source import TableSource, codes_by_level


class HasInputs(Protocol):
    """A model, or a collection's terms."""

    @property
    def inputs(self) -> list[Input]: ...


def source_for(model: HasInputs, settings: Mapping[str, Any]) -> TableSource:
    """How to read a table so that it has the model's columns, in the model's levels and units."""
    with files.explained():
        given = TableSource.model_validate(settings)
        categories = _of_inputs(model, given.categories)
        for column in model.inputs:
            own = codes_by_level(categories.get(column.name, []))
            codes = {level_key(level): codes for level, codes in own.items()}
            if column.levels or own:
                categories[column.name] = {level: codes.get(level_key(level), []) for level in column.levels}
        names = _names_by_key(model)
        fitted = {
            "columns": [column.name for column in model.inputs],
            "categories": categories,
            "missing": {names.get(column_key(name), name): codes for name, codes in given.missing.items()},
            "real": _of_inputs(model, given.real),
            "multiply": {names.get(column_key(name), name): factor for name, factor in given.multiply.items()},
            "units": _of_inputs(model, given.units) | {each.name: each.unit for each in model.inputs if each.unit},
            "repeated_ids": True,  # labelling a row hides nobody
        }
        return TableSource.model_validate({**settings, **fitted})


def dataset_of(model: Model, folder: SiteFolder) -> TableSource:
    dataset = read_config(folder).offered.get(model.dataset)
    if dataset is None:
        raise ConfigError(f"the site in {folder.path} offers no dataset named '{model.dataset}'")
    if not dataset.has_table:
        raise ConfigError(f"the site in {folder.path} has no table of its own in '{model.dataset}'")
    return dataset.source


def dataset_in(path: Path, model: Model, folder: SiteFolder) -> tuple[SiteFolder, TableSource] | None:
    """The dataset whose own file this is: at that site, or at one whose folder holds the file."""
    for site in (folder, *map(SiteFolder, path.absolute().parents)):
        with suppress(ConfigError, OSError):
            datasets = read_config(site).offered
            for name in sorted(datasets, key=lambda name: name != model.dataset):
                own = site.path / Path(datasets[name].path or "").expanduser()
                if datasets[name].path and own.exists() and own.samefile(path):
                    return site, datasets[name].source
    return None


def kept_sources(model: Model, model_path: Path) -> dict[str, TableSource]:
    """How `local` read each site's table, from the study in the job's folder. A range's models lie one level down."""
    folder = model_path if model_path.is_dir() else model_path.absolute().parent
    folder = folder.parent if folder.name == "models" else folder
    if not (os.access(folder / "study.toml", os.R_OK) and is_ours(folder, "study.toml")):  # only its owner may read it
        return {}
    sites, settings = read_study(folder).sites, TableSource.model_fields
    try:
        sources = {
            site: TableSource.model_validate({name: value for name, value in table.items() if name in settings})
            for site, table in sites.items()
        }
    except ValidationError as error:
        raise SkmeansError(f"{folder / 'study.toml'}: {files.explain(error)}") from None
    return sources if set(sources) == set(model.data_sites) else {}


def for_other_rows(model: Model, source: TableSource) -> dict[str, Any]:
    """The settings that say what the model's columns mean. Those of a file's layout fit that file alone."""
    names = _names_by_key(model)
    codes = {name: levels for name, levels in source.categories.items() if isinstance(levels, dict) or not levels}
    further = {"categories": _of_inputs(model, codes), "multiply": _of_inputs(model, source.multiply)}
    further["real"] = _of_inputs(model, source.real)
    return {
        "missing": _of_inputs(model, source.missing),
        "rename": {old: new for old, new in source.rename.items() if column_key(new) in names},
        **{setting: value for setting, value in further.items() if value},
    }


def common_reading(model: Model, sources: Iterable[TableSource]) -> dict[str, Any] | None:
    """None where the tables differ, since nothing tells which of them new rows are like."""
    common, differing = shared_reading(model, sources)
    return None if differing else common or None


def shared_reading(model: Model, sources: Iterable[TableSource]) -> tuple[dict[str, Any], list[str]]:
    """What all the tables have alike, and the settings in which they differ."""
    readings = [for_other_rows(model, source) for source in sources]
    common: dict[str, Any] = {setting: {} for reading in readings for setting in reading}
    differing = []
    for setting, shared in common.items():
        of_each = [reading.get(setting, {}) for reading in readings]
        for name, value in {name: value for own in of_each for name, value in own.items()}.items():
            if all(own.get(name) == value for own in of_each):
                shared[name] = value
            else:
                differing.append(f"`{setting}` for {name}")
    return common, differing


def _names_by_key(model: HasInputs) -> dict[str, str]:
    """A setting may say `chol` where the job asked for `chol (mg/dL)`."""
    stems = {column_key(stem_of(each.name)): each.name for each in model.inputs if unit_in_header(each.name)}
    return {"*": "*"} | stems | {column_key(each.name): each.name for each in model.inputs}


def _of_inputs(model: HasInputs, setting: Mapping[str, Any]) -> dict[str, Any]:
    names = _names_by_key(model)
    return {names[key]: value for name, value in setting.items() if (key := column_key(name)) in names}


def overridden(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Column by column, so that a code for one column does not drop the codes of the others."""
    merged = {**settings, **given}
    for setting in ("missing", "real", "rename", "categories", "multiply"):
        if isinstance(own := given.get(setting), Mapping):
            named = {column_key(str(name)) for name in own}
            kept = {name: value for name, value in settings.get(setting, {}).items() if column_key(name) not in named}
            merged[setting] = {**kept, **own}
    return merged


def doubt_about_codes(model: Model) -> str | None:
    """For rows that are read with no codes. Under noise, a job that shows no gaps may still have had a few."""
    gaps = [column.name for column, n_cells in zip(model.inputs, model.imputed, strict=True) if n_cells]
    if not (gaps or model.has_noise):
        return None
    had = f" The job had missing cells in {listed(gaps, 10)}." if gaps else ""
    return f"No code, such as 0 or -999, is read as missing here.{had} If the job read one so, the labels will differ"

"""How a site read its rows for a model's job. The model does not say: a site's codes and names stay with it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.methods.registry import account_of
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.spec.errors import ConfigError, SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource


def source_for(model: Model, settings: Mapping[str, Any]) -> TableSource:
    """How to read a table so that it has the model's columns."""
    categories = {column.name: column.levels for column in model.inputs if column.levels}
    try:
        return TableSource.model_validate(
            {**settings, "columns": [column.name for column in model.inputs], "categories": categories}
        )
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None


def dataset_of(model: Model, folder: SiteFolder) -> TableSource:
    dataset = read_config(folder).datasets.get(model.dataset)
    if dataset is None or dataset.dealer:
        raise ConfigError(f"the site in {folder.path} offers no dataset named '{model.dataset}'")
    return dataset.source


def dataset_in(path: Path, model: Model, folder: SiteFolder) -> tuple[SiteFolder, TableSource] | None:
    """The dataset whose own file this is: at that site, or at one whose folder holds the file."""
    for site in (folder, *map(SiteFolder, path.absolute().parents)):
        with suppress(ConfigError, OSError):
            datasets = read_config(site).datasets
            for name in sorted(datasets, key=lambda name: name != model.dataset):
                own = site.path / Path(datasets[name].path or "").expanduser()
                if datasets[name].path and own.exists() and own.samefile(path):
                    return site, datasets[name].source
    return None


def for_other_rows(model: Model, source: TableSource) -> dict[str, Any]:
    """The settings that say what the model's columns mean. Those of a file's layout fit that file alone."""
    used = {"*", *(column_key(column.name) for column in model.inputs)}
    return {
        "missing": {name: codes for name, codes in source.missing.items() if column_key(name) in used},
        "rename": {old: new for old, new in source.rename.items() if column_key(new) in used},
    }


def overridden(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Column by column, so that a code for one column does not drop the codes of the others."""
    merged = {**settings, **given}
    for setting in ("missing", "rename"):
        if isinstance(own := given.get(setting), Mapping):
            named = {column_key(str(name)) for name in own}
            kept = {name: value for name, value in settings.get(setting, {}).items() if column_key(name) not in named}
            merged[setting] = {**kept, **own}
    return merged


def doubt_about_codes(model: Model) -> str | None:
    """For rows that are read with no codes. Under noise, a job that shows no gaps may still have had a few."""
    gaps = [column.name for column, n_cells in zip(model.inputs, model.imputed, strict=True) if n_cells]
    if not (gaps or account_of(model).has_noise):
        return None
    had = f" The job had missing cells in {', '.join(gaps[:10])}{', ...' * (len(gaps) > 10)}." if gaps else ""
    return f"No code, such as 0 or -999, is read as missing here.{had} If the job read one so, the labels will differ"

"""Every kind of job, under every privacy level, mode and split, ends in its files or is refused at no cost."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tomli_w

from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.support import Sites, blobs, dealt, skmeans

KINDS = {
    "one k": "-k 3",
    "range": "-k 2..4",
    "describe": "--describe",
    "profile": "-k 3 --columns a,b --profile c,died,ward",
    "filter": "-k 2 --where b>-9",
    "described filter": "--describe --where b>-9",
    "stability": "-k 3 --stability 3",
    "transform": "-k 3 --transform c=log1p --weight a=2 --fill mean",
    "clip": "-k 3 --transform a=clip:1,99 --scale robust",
    "earlier model": "--init ../earlier --like ../earlier",
}
PRIVACY = {"blurred": "", "exact": "--privacy exact", "dp": "--privacy dp --epsilon 30"}
LAYOUTS = list(product(["ring", "sealed"], ["rows", "columns", "cells"]))


def is_offered(kind, privacy, mode, split):
    if mode == "ring":
        return split == "rows" and not (privacy == "dp" and kind in ("stability", "clip"))
    return privacy != "dp" and kind not in ("describe", "filter", "described filter", "stability")


def tables():
    """By split, for each of three sites."""
    rng, n = np.random.default_rng(0), 600
    rows = pd.DataFrame(blobs(n), columns=["a", "b"]).assign(
        c=np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
        died=rng.integers(1, 3, n),
        ward=rng.choice(["heart", "lung", "other"], n),
    )
    rows.index = pd.Index([f"n{at}" for at in range(n)], name="person")
    owners = rng.integers(3, size=rows.shape)
    return {
        "rows": [rows.iloc[at::3] for at in range(3)],
        "columns": [rows[["a", "died"]], rows[["b", "ward"]], rows[["c"]]],
        "cells": [rows.where(owners == at) for at in range(3)],
    }


@pytest.fixture
def sites(tmp_path_factory):
    with Sites(tmp_path_factory.mktemp("sites"), dict(zip("pqr", dealt(blobs(30), 3), strict=True))) as sites:
        for at, site in enumerate(sites.names):
            datasets = {}
            for split, parts in tables().items():
                parts[at].to_csv(sites.root / site / f"{split}.csv")
                bounds = {"a": [-30, 30], "b": [-30, 30], "c": [0, 50], "died": [1, 2]}
                datasets[split] = EVERY_CONSENT | {
                    "path": f"{split}.csv",
                    "id": "person",
                    "categories": {"ward": ["heart", "lung", "other"]} if "ward" in parts[at] else {},
                    "bounds": {name: ends for name, ends in bounds.items() if name in parts[at]},
                }
            with sites.folder(site).config.open("a") as config:
                config.write(tomli_w.dumps({"datasets": datasets}))
        sites.start().await_links().run("p", "run", "rows", "-k", 3, "--out", "../earlier")
        yield sites


def charged(sites):
    statuses = map(sites.status, sites.names)
    return [(each["jobs_used"], each.get("budget")) for status in statuses for each in status["datasets"]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_job_works_or_is_refused_before_anything_is_charged(sites, tmp_path, kind):
    for privacy, (mode, split) in product(PRIVACY, LAYOUTS):
        out, before, works = (
            tmp_path / f"{privacy}-{mode}-{split}",
            charged(sites),
            is_offered(kind, privacy, mode, split),
        )
        options = f"{KINDS[kind]} {PRIVACY[privacy]} --mode {mode} --split {split} --out {out}"
        done = sites.run("p", "run", split, *options.split(), ok=works)
        if not works:
            assert done.stderr.startswith("Error: ") and charged(sites) == before and not out.exists(), options
            continue
        main = ["describe.json"] if "describe" in kind else ["model.json", "profile.csv", "labels/p.csv"]
        assert all((out / name).stat().st_size for name in [*main, "report.html", "study.toml"]), options
        assert json.loads((out / main[0]).read_text())["privacy"] == privacy
        page = (out / "report.html").read_text()
        assert ("PRIVATE" in page) == (privacy == "exact") == ((out / "report.html").stat().st_mode & 0o77 == 0)
        assert not {"nan", "None", "inf"} & set(done.stdout.replace("None found", "").split()), options


@pytest.mark.slow
def test_a_private_description_of_very_many_columns(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{at}.parquet" for at in range(3)]
    for path in paths:
        pd.DataFrame(rng.normal(size=(300, 1_563))).add_prefix("c").to_parquet(path)
    options = ["--describe", "--privacy", "dp", "--epsilon", 100, "--bounds", "*=-4:4", "--out", tmp_path / "out"]
    assert "too many columns for histograms" in skmeans("local", *paths, *options).stdout
    assert abs(json.loads((tmp_path / "out/describe.json").read_text())["columns"]["c7"]["mean"]) < 2

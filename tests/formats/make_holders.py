"""Makes the sample of two holders, with a user, a dp study and collections: python -m tests.formats.make_holders

`format-2-holders` was made by the code of commit 0dd900d. A released sample never changes. Its keys and rows are made
up for it.
"""

import shutil
import tempfile
from pathlib import Path

import tomli_w

from tests.contributions.helpers import Holders
from tests.support import blobs, dealt, skmeans, write_csv

CONTRIBUTED = {"closed": blobs(12, seed=1).round(2), "open": blobs(15, seed=2).round(2)}
MEAN = ("-k", 1, "--mode", "sealed", "--privacy", "exact", "--max-iter", 1, "--starts", 1)
_DATASET = {"path": "data.csv", "privacy": ["dp"], "bounds": {"*": [-30, 30]}, "epsilon_budget": 200, "min_sites": 2}
_NOT_STORED = ("node.log", "control.json", ".control.port", "*.lock", "tables", "scratch", "*.jsonl", "report.html")

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Holders(root, names=("one", "two")) as sites:
        for name in CONTRIBUTED:
            sites.declare(name)
        for site, rows in zip(sites.names, dealt(blobs(100).round(2), 2), strict=True):
            write_csv(sites.root / site / "data.csv", rows)
            with sites.folder(site).config.open("ab") as config:
                tomli_w.dump({"datasets": {"data": _DATASET}}, config)
        sites.run("one", "user", "add", "lena", "--role", "analyst", "--labels")
        sites.start().await_links()
        for name, rows in CONTRIBUTED.items():
            for invitation, part in zip(sites.invite(name, 3), dealt(rows, 3), strict=True):
                skmeans("contribute", write_csv(sites.root / "part.csv", part), "--invitation", invitation)
        sites.run("one", "close", "closed")
        sites.run("one", "run", "closed", *MEAN, "--out", "collected")
        private = "-k", 2, "--privacy", "dp", "--epsilon", 20, "--title", "A study", "--credential", "lena.json"
        sites.run("one", "run", "data", *private, "--out", "dp")
        for site, process in sites.processes.items():
            process.terminate()
            process.wait()
            sample = Path(__file__).with_name("format-2-holders") / site
            shutil.copytree(sites.root / site, sample, ignore=shutil.ignore_patterns(*_NOT_STORED))

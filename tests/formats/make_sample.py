"""Makes the sample of today's stored formats: python -m tests.formats.make_sample

Run it once for each new format. A released sample never changes. Its keys and rows are made up for it.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from skmeans_node.node.store import FORMAT
from tests.support import Sites, blobs, dealt, wait_for

SETTINGS = {
    "privacy": ["blurred", "exact", "dp"],
    "modes": ["ring", "sealed"],
    "role_holders": ["*"],
    "bounds": {"*": [-30, 30]},
    "epsilon_budget": 200,
}
JOBS = {
    "blurred": "-k 3 --starts 1 --columns c1,c2 --profile c3",
    "exact": "-k 2..3 --privacy exact --columns c1,c2 --profile c3",
    "dp": "-k 2 --privacy dp --epsilon 20",
    "sealed": "-k 2 --mode sealed",
    "described": "--describe",
}
NOT_STORED = (
    "node.log",
    "control.json",
    ".control.port",
    "*.lock",
    "tables",
    "scratch",
    "transcript.jsonl",
    "report.html",
)

if __name__ == "__main__":
    rows = np.column_stack([blobs(150).round(2), np.arange(150) % 3 == 0])
    tables = dict(zip("abc", dealt(rows, 3), strict=True))
    with tempfile.TemporaryDirectory() as root, Sites(root, tables, settings=SETTINGS, addresses={"c": None}) as sites:
        sites.start()
        for name, options in JOBS.items():
            sites.run("c", "run", "data", *options.split(), "--out", name)
        job_id = sites.run("c", "describe", "data", "--privacy", "dp", "--epsilon", 20, "--detach").stdout.strip()
        wait_for(lambda: sites.call("c", "job", job=job_id)["state"] == "done")
        sites.run("c", "run", "data", "-k", 2, "--where", "c3 == 1", ok=False)
        sites.offer("c", **SETTINGS, approval="manual")
        job_id = sites.run("c", "run", "data", "-k", 4, "--detach").stdout.strip()
        wait_for(lambda: "approval" in str(sites.call("c", "job", job=job_id)["awaited"]))
        sites.processes["c"].terminate()
        sites.processes["c"].wait()
        sample = Path(__file__).with_name(f"format-{FORMAT}")
        shutil.copytree(sites.root / "c", sample, ignore=shutil.ignore_patterns(*NOT_STORED))

"""Makes the sample of today's stored formats: python -m tests.formats.make_sample

Run it once for each new format. A released sample never changes. Its keys and rows are made up for it.
"""

import shutil
import tempfile
from pathlib import Path

from skmeans_node.node.store import FORMAT
from tests.support import Sites, blobs, dealt, wait_for

SETTINGS = {"privacy": ["blurred", "dp"], "bounds": {"*": [-30, 30]}, "epsilon_budget": 50}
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
    tables = dict(zip("abc", dealt(blobs(150).round(2), 3), strict=True))
    with tempfile.TemporaryDirectory() as root, Sites(root, tables, settings=SETTINGS, addresses={"c": None}) as sites:
        sites.start().run("c", "run", "data", "-k", 3, "--starts", 1, "--out", "blurred")
        sites.run("c", "run", "data", "-k", 2, "--privacy", "dp", "--epsilon", 20, "--out", "dp")
        sites.run("c", "run", "data", "-k", 2, "--privacy", "exact", ok=False)
        sites.offer("c", **SETTINGS, approval="manual")
        job_id = sites.run("c", "run", "data", "-k", 4, "--detach").stdout.strip()
        wait_for(lambda: "approval" in str(sites.call("c", "job", job=job_id)["awaited"]))
        sites.processes["c"].terminate()
        sites.processes["c"].wait()
        sample = Path(__file__).with_name(f"format-{FORMAT}")
        shutil.copytree(sites.root / "c", sample, ignore=shutil.ignore_patterns(*NOT_STORED))

"""Which tests `scripts/test-quick` leaves out, beside those that are marked `slow` one by one."""

from pathlib import Path

import pytest

pytest_plugins = ["tests.seeded_noise"]

# Nearly every test in these starts nodes, compiles kernels, or runs many jobs.
SLOW_FILES = (
    "analyses/*/test_commands.py",
    "cli/test_consortium.py",
    "cli/test_local.py",
    "cli/test_sources.py",
    "compute/test_cluster*.py",
    "compute/test_jit.py",
    "compute/test_scale.py",
    "contributions/test_[pr]*.py",
    "deployment/*",
    "formats/*",
    "lab/*",
    "methods/*/test_commands.py",
    "methods/dp/test_budget.py",
    "methods/dp/test_jobs.py",
    "analyses/profile/test_pr*.py",
    "methods/ring/test_clusters.py",
    "methods/sealed/test_privacy.py",
    "methods/sealed/test_results.py",
    "analyses/test_validity.py",
    "node/test_decoding.py",
    "node/test_endurance.py",
    "node/test_faults.py",
    "privacy/test_blur.py",
    "service/*",
    "tables/test_public_data.py",
    "tables/test_sql.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.path.relative_to(Path(__file__).parent).match, SLOW_FILES)):
            item.add_marker(pytest.mark.slow)

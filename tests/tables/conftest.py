import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def open_folder():
    """Unlike `tmp_path`, another user may enter it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)

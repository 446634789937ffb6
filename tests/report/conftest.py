import pytest

from tests.support import skmeans


@pytest.fixture
def cli(tmp_path):
    """A command line, run in `tmp_path`."""
    return lambda line, ok=True: skmeans(*line.split(), ok=ok, cwd=tmp_path)

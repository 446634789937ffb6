import pytest
from click.testing import CliRunner

from skmeans_node.cli.main import skmeans


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A command in this process, run in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SKMEANS_SITE", raising=False)

    def invoke(line, ok=True):
        done = CliRunner().invoke(skmeans, line.split(), catch_exceptions=False)
        assert (done.exit_code == 0) == ok, done.output
        return done

    return invoke

"""Write a small table, and read it back."""

import os
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
SECRET = "s3cretcell"


def load(path, **settings):
    return load_table(TableSource(path=path.name, **settings), path.parent)


def read(folder, content, **settings):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, **settings)


def column(table, name):
    (found,) = [column for column in table.columns if column.name == name]
    return found


def cells(table, name):
    """A usable column's values, with None for missing."""
    found = column(table, name)
    assert found.problem is None, str(found.problem)
    return [None if np.isnan(value) else value for value in table.values[:, found.index].tolist()]


def discreet(error):
    """The error's message, once it is clear that nothing around it quotes the secret."""
    assert error is not None
    assert error.__cause__ is None and error.__context__ is None
    assert SECRET not in "".join(traceback.format_exception_only(error)) + error.public
    assert "/" not in error.public and "line" not in error.public
    return str(error)


def problem(table, name):
    return discreet(column(table, name).problem)


def refusal(call, *args, **settings):
    with pytest.raises(TableError) as caught:
        call(*args, **settings)
    return discreet(caught.value)


@contextmanager
def unprivileged():
    """File permissions do not bind root, so it acts as nobody."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def one_column(*written, other="1"):
    return "x;y\n" + "".join(f"{cell};{other}\n" for cell in written)

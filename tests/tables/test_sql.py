"""Queries on SQLite, and on the real PostgreSQL server that scripts/with-postgres starts."""

import logging
import os
import shutil
import socket
import sqlite3
import uuid
from contextlib import closing

import psycopg
import pytest

from skmeans_node.tables.load import load_table
from skmeans_node.tables.readers import sql
from skmeans_node.tables.source import TableSource
from tests.tables.helpers import SECRET, cells, column, problem, read, refusal, unprivileged

PASSWORD_ENV = "SKMEANS_TEST_POSTGRES_PASSWORD"
ROWS = f"""
    CREATE TABLE visits (id text, x numeric, n bigint, smoker boolean, seen date, note text);
    INSERT INTO visits VALUES
        ('007', 1.234, 1, true, '2024-01-31', '{SECRET}'), ('NA', NULL, 2, false, NULL, 'a%');
"""


class Database:
    def __init__(self, base, execute, **settings):
        self.base, self.execute, self.settings = base, execute, settings
        execute(ROWS)

    def load(self, query, cache=None, progress=None, **settings):
        return load_table(TableSource(query=query, **self.settings | settings), self.base, cache, progress)


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a site.db")) as connection:
        yield Database(tmp_path, connection.executescript, database="sqlite:///a site.db")


@pytest.fixture
def postgres(tmp_path):
    url = os.environ.get("SKMEANS_TEST_POSTGRES")
    if url is None:
        pytest.skip("needs a PostgreSQL server: run under scripts/with-postgres")
    schema = f"test_{uuid.uuid4().hex}"
    url += f"?options=-csearch_path%3D{schema}"
    with psycopg.connect(url, password=os.environ[PASSWORD_ENV], autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield Database(tmp_path, connection.execute, database=url, password_env=PASSWORD_ENV)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


def test_a_query_equals_its_csv_twin(database, tmp_path):
    table = database.load("SELECT * FROM visits WHERE note LIKE '%' AND id <> ':x' ORDER BY n;", id="id")
    assert table.digest == read(tmp_path, "id,x,n,smoker\n007,1.234,1,1\nNA,,2,0\n", id="id").digest
    assert column(table, "seen").is_text
    assert "row 1, column 'note'" in problem(table, "note")


def test_rows_are_streamed_and_queried_afresh(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "BATCH_CELLS", 1)
    seen = []
    before = database.load("SELECT n FROM visits ORDER BY n", tmp_path / "cache", seen.append)
    database.execute("UPDATE visits SET n = n + 10")
    after = database.load("SELECT n FROM visits ORDER BY n", tmp_path / "cache")
    assert (seen, cells(before, "n"), cells(after, "n")) == ([1, 2], [1, 2], [11, 12])


def test_a_second_pass_runs_the_query_again(database):
    assert cells(database.load("SELECT '1,234' AS x UNION ALL SELECT '2.5'"), "x") == [1234, 2.5]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM visits",
        "DELETE FROM visits RETURNING n",
        "SELECT n FROM visits; COMMIT; DELETE FROM visits",
        "WITH gone AS (DELETE FROM visits RETURNING n) SELECT * FROM gone",
    ],
)
def test_a_query_cannot_write(database, query):
    assert "the query failed" in refusal(database.load, query)
    assert database.load("SELECT n FROM visits").n_rows == 2


def test_a_mistake_in_the_query_is_named_by_kind(database):
    message = refusal(database.load, "SELECT * FROM absent")
    assert "no such table" in message or "UndefinedTable" in message


def test_sqlite_columns_may_mix_types(sqlite):
    sqlite.execute("UPDATE visits SET x = 'n/a' WHERE x IS NULL")
    assert cells(sqlite.load("SELECT x FROM visits"), "x") == [1.234, None]


def test_a_missing_sqlite_file_is_not_created(sqlite, tmp_path):
    assert "does not exist" in refusal(sqlite.load, "SELECT 1", database="sqlite:///absent.db")
    assert not (tmp_path / "absent.db").exists()


def test_a_function_cannot_write_to_postgres(postgres):
    postgres.execute("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM visits; SELECT 1'")
    assert "ReadOnlySqlTransaction" in refusal(postgres.load, "SELECT wipe()")


def test_the_servers_error_would_quote_a_cell(postgres, caplog):
    caplog.set_level(logging.DEBUG)
    assert "InvalidTextRepresentation" in refusal(postgres.load, "SELECT note::int FROM visits")
    assert SECRET not in caplog.text and os.environ[PASSWORD_ENV] not in caplog.text


def test_passwords(postgres, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    from_file = {"password_env": None, "password_file": "password"}
    assert "cannot be read" in refusal(postgres.load, "SELECT 1 AS x", **from_file)
    (tmp_path / "password").write_text(os.environ[PASSWORD_ENV] + "\n")
    assert cells(postgres.load("SELECT 1 AS x", **from_file), "x") == [1]
    (tmp_path / "password").write_text(SECRET)
    assert "refused the user or the password" in refusal(postgres.load, "SELECT 1 AS x", **from_file)
    assert "is not set" in refusal(postgres.load, "SELECT 1 AS x", password_env=SECRET)
    assert "needs a password" in refusal(postgres.load, "SELECT 1 AS x", password_env=None)
    assert SECRET not in caplog.text


def test_a_server_that_is_down(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        source = TableSource(database=f"postgresql://me@127.0.0.1:{unheard.getsockname()[1]}/db", query="SELECT 1")
        assert "cannot open the database" in refusal(load_table, source, tmp_path)


@pytest.mark.parametrize("state", ["closed", "open", "copied"])
def test_a_database_in_wal_mode_is_read_whole_and_gains_no_file(open_folder, tmp_path, state):
    path = (tmp_path if state == "copied" else open_folder) / "site.db"
    source = TableSource(database="sqlite:///site.db", query="SELECT n FROM visits ORDER BY n")
    with closing(sqlite3.connect(path)) as owner:
        owner.executescript("PRAGMA journal_mode = WAL;" + ROWS)
        if state == "closed":
            owner.close()
        for name in ("site.db", "site.db-wal") if state == "copied" else ():
            shutil.copy(tmp_path / name, open_folder)
        before = sorted(open_folder.iterdir())
        assert cells(load_table(source, open_folder), "n") == [1, 2]
        assert sorted(open_folder.iterdir()) == before
        open_folder.chmod(0o555)
        with unprivileged():
            assert cells(load_table(source, open_folder), "n") == [1, 2]
        open_folder.chmod(0o755)


def test_a_database_that_is_written_while_read_without_locks_is_refused(sqlite, tmp_path):
    def write(statement):
        with closing(sqlite3.connect(tmp_path / "wal.db")) as owner:
            owner.executescript(statement)

    write("PRAGMA journal_mode = WAL;" + ROWS)
    os.utime(tmp_path / "wal.db", (0, 0))
    settings = {"database": "sqlite:///wal.db", "progress": lambda _: write("UPDATE visits SET n = n + 1")}
    assert "changed while it was being read" in refusal(sqlite.load, "SELECT n FROM visits", **settings)


def test_typed_ids_lose_their_padding(postgres):
    query = "SELECT 7::numeric(20, 10) AS a, 'p1'::char(8) AS b, 0::numeric(20, 10) AS c, 70.50 AS d, 1 AS x"
    assert postgres.load(query, id=list("abcd")).carried().to_pylist() == [{"a": "7", "b": "p1", "c": "0", "d": "70.5"}]


def test_dates_of_any_style_and_size_are_text(postgres):
    settings = {"database": postgres.settings["database"] + "%20-cDateStyle%3DGerman%20-cIntervalStyle%3Dsql_standard"}
    times = ["'infinity'::date", "now()", "'-infinity'::timestamp", "'24:00'::time", "'5 days'::interval"]
    times += ["'0044-03-15 BC'::date", "ARRAY['infinity'::date]"]
    selected = ", ".join(f"{time} AS t{at}" for at, time in enumerate(times))
    table = postgres.load(f"SELECT seen, n, {selected} FROM visits ORDER BY n", id="seen", **settings)
    assert [c.name for c in table.columns if not c.is_text] == ["n"]
    assert table.ids().to_pylist() == ["2024-01-31", ""]


def test_a_database_that_does_not_know_its_encoding(postgres):
    name = f"test_{uuid.uuid4().hex}"
    postgres.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    url = f"{os.environ['SKMEANS_TEST_POSTGRES'].rpartition('/')[0]}/{name}"
    utf_8, one_byte = (f"SELECT convert_from('\\x5a6f{e}', 'SQL_ASCII') AS id, '1.5' AS x" for e in ("c3ab", "eb"))
    assert "set encoding" in refusal(postgres.load, one_byte, database=url)
    for query, encoding in ((utf_8, None), (one_byte, "windows-1252"), (one_byte, "latin1")):
        table = postgres.load(query, database=url, id="id", encoding=encoding)
        assert (table.ids().to_pylist(), cells(table, "x")) == (["Zoë"], [1.5])

import sqlite3
import sys
from contextlib import closing

import pytest

from gatecall import ToolError
from gatecall.toolkit import sqlite


@pytest.fixture
def path(tmp_path):
    path = tmp_path / ("shop #1%.db" if sys.platform == "win32" else "shop #1?.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE t(n, note); INSERT INTO t VALUES (1, 'drop'), (2, x'ff'), (3, NULL);"
            "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('high tide');"
        )
    return path


def test_schema_and_queries_within_the_row_limit(path):
    schema, query = sqlite(path, max_rows=2)
    assert "CREATE TABLE t(n, note);" in schema()
    assert (query.effect, query.untrusted) == ("read", True)
    result = query("SELECT * FROM t")
    assert (result["columns"], result["rows"]) == (["n", "note"], [[1, "drop"], [2, "<1 bytes>"]])
    assert "first 2 rows" in result["truncated"]
    assert query("SELECT * FROM notes('tide')") == {"columns": ["body"], "rows": [["high tide"]]}
    assert len(query("PRAGMA table_info(t)")["rows"]) == 2


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t", "WITH x AS (SELECT 1) UPDATE t SET n = 0", "SELECT 1; DROP TABLE t",
        "CREATE TEMP TABLE u(n)", "PRAGMA query_only = OFF", "PRAGMA journal_mode = WAL",
        "ATTACH '{folder}/new.db' AS new", "VACUUM INTO '{folder}/copy.db'",
        "SELECT load_extension('x')", "SELECT zeroblob(1000000000)",
    ],
)  # fmt: skip
def test_the_database_refuses_all_but_reading(path, sql):
    before = path.read_bytes()
    with pytest.raises(ToolError):
        sqlite(path)[1](sql.format(folder=path.parent))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_an_endless_query_is_stopped(path):
    endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) FROM c"
    with pytest.raises(ToolError, match=r"stopped after 0\.2 seconds"):
        sqlite(path, seconds=0.2)[1](endless)


def test_a_missing_file_is_an_error_and_is_not_created(tmp_path):
    with pytest.raises(ValueError, match="cannot be read as a SQLite database"):
        sqlite(tmp_path / "absent.db")
    assert not list(tmp_path.iterdir())

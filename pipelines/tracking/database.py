"""The workspace's own MLflow database."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

DATABASE, ARTIFACTS = "mlflow.db", "artifacts"
_SCRATCH = ".new-"
_ARTIFACT_COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"))


def uri_of(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


@contextmanager
def local_database(folder: Path) -> Iterator[None]:
    """Hold the lock of a whole database in `folder`, which is made if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / DATABASE
    with FileLock(folder / "lock"):
        if path.exists() and _is_unused(path):  # It may be half-made, which MLflow can neither open nor finish.
            path.replace(folder / f"{DATABASE}.unused")
        if not path.exists():
            _create(path)
        _follow_move(path)
        yield


def _is_unused(database: Path) -> bool:
    """Whether it has no run, and no experiment but the one that MLflow starts with."""
    queries = {
        "runs": "SELECT 1 FROM runs",
        "_alembic_tmp_runs": "SELECT 1 FROM _alembic_tmp_runs",  # Where they are in the middle of a migration.
        "experiments": "SELECT 1 FROM experiments WHERE experiment_id != 0",
    }
    with closing(sqlite3.connect(database)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        return not any(connection.execute(queries[table]).fetchone() for table in tables & queries.keys())


def _create(database: Path) -> None:
    """MLflow takes many transactions to make its tables, so it does that in a scratch folder."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = database.parent
    for abandoned in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        fresh = Path(scratch, DATABASE)
        SqlAlchemyStore(uri_of(fresh), str(folder / ARTIFACTS)).engine.dispose()
        # SQLite would roll the journal of an earlier database back into this one.
        (folder / f"{DATABASE}-journal").unlink(missing_ok=True)
        fresh.replace(database)


def _follow_move(database: Path) -> None:
    """MLflow stores absolute artifact paths, which break when the workspace is moved."""
    marker, now = database.with_name("location"), str(database.parent)
    before = marker.read_text(encoding="utf-8") if marker.exists() else ""
    if before == now:
        return
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, column in _ARTIFACT_COLUMNS if before else ():
            connection.execute(
                f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                f"WHERE substr({column}, 1, length(:before)) = :before",
                {"before": before + "/", "now": now + "/"},
            )
    fresh = marker.with_suffix(".new")
    fresh.write_text(now, encoding="utf-8")
    fresh.replace(marker)

"""The workspace's own MLflow database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from ..files.folders import scratch_beside

DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
_ARTIFACT_COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"))


def uri_of(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


@contextmanager
def local_database(folder: Path) -> Iterator[None]:
    """Lock the database in `folder`, creating it first if it is missing or half-made."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / DATABASE
    with FileLock(folder / "lock"):
        if path.exists() and _is_unused(path):  # It may be half-made, which MLflow can neither open nor finish.
            path.replace(folder / f"{DATABASE}.unused")
        if not path.exists():
            _create(path)
        _update_artifact_paths(path)
        yield


def _is_unused(database: Path) -> bool:
    """Return whether the database has no run, and no experiment but MLflow's default one."""
    queries = {
        "runs": "SELECT 1 FROM runs",
        "_alembic_tmp_runs": "SELECT 1 FROM _alembic_tmp_runs",  # Where they are in the middle of a migration.
        "experiments": "SELECT 1 FROM experiments WHERE experiment_id != 0",
    }
    with closing(sqlite3.connect(database)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        return not any(connection.execute(queries[table]).fetchone() for table in tables & queries.keys())


def _create(database: Path) -> None:
    """Create the database whole or not at all. MLflow takes many transactions, so it works in a scratch folder."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = database.parent
    with scratch_beside(database) as scratch:
        fresh = scratch / DATABASE
        SqlAlchemyStore(uri_of(fresh), str(folder / ARTIFACTS)).engine.dispose()
        # SQLite would roll the journal of an earlier database back into this one.
        (folder / f"{DATABASE}-journal").unlink(missing_ok=True)
        fresh.replace(database)


def _update_artifact_paths(database: Path) -> None:
    """Rewrite MLflow's absolute artifact paths if the workspace has moved. The file `location` says where it was."""
    marker = database.with_name("location")
    before = marker.read_text(encoding="utf-8") if marker.exists() else ""
    now = str(database.parent)
    if before == now:
        return
    if before:
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in _ARTIFACT_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                    f"WHERE substr({column}, 1, length(:before)) = :before",
                    {"before": before + "/", "now": now + "/"},
                )
    fresh = marker.with_suffix(".new")
    fresh.write_text(now, encoding="utf-8")
    fresh.replace(marker)

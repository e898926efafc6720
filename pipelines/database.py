"""The workspace's own MLflow database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

_ARTIFACT_COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"))


@contextmanager
def local_database(folder: Path) -> Iterator[str]:
    """Its URI, under a lock: processes that create one database together leave it unusable."""
    folder.mkdir(parents=True, exist_ok=True)
    path, marker = folder / "mlflow.db", folder / "location"
    with FileLock(folder / "lock"):
        if marker.exists() and path.exists() and (before := marker.read_text(encoding="utf-8")) != str(folder):
            _relocate(path, before, str(folder))
        marker.write_text(str(folder), encoding="utf-8")
        yield f"sqlite:///{quote(str(path))}"


def _relocate(database: Path, before: str, now: str) -> None:
    """MLflow stores absolute artifact paths, which break when the workspace is moved."""
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, column in _ARTIFACT_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                f"WHERE substr({column}, 1, length(:before)) = :before",
                {"before": before + "/", "now": now + "/"},
            )

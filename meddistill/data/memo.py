"""Results remembered between runs, as bytes in SQLite. Losing them costs only time."""

import sqlite3
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self


class Memo:
    """A thread-safe map on disk that forgets everything when `version` changes."""

    def __init__(self, path: Path, version: str = "") -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False, timeout=60)
        self._db.execute("PRAGMA secure_delete = ON")
        self._db.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
        if self.get("version") != version.encode():
            self._db.execute("DELETE FROM memo")
            self.put("version", version.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.commit()
        self._db.close()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            row = self._db.execute("SELECT value FROM memo WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: bytes) -> None:
        with self._lock:
            self._db.execute("INSERT OR REPLACE INTO memo VALUES (?, ?)", (key, value))

    def keep(self, keys: Iterable[str]) -> None:
        """Forget the rest, so that nothing of a removed image stays behind."""
        stale = {key for (key,) in self._db.execute("SELECT key FROM memo")} - {"version", *keys}
        self._db.executemany("DELETE FROM memo WHERE key = ?", ((key,) for key in stale))

"""Arrays of one shape, kept by key in one memory-mapped file that only grows."""

import json
import math
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from mrdf.core.errors import InputError

COMMIT_EVERY = 128

Made = tuple[str, np.ndarray, dict[str, Any]]


class ArrayStore:
    """Rows are written before the index names them, so a run that is killed leaves nothing half-made."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: type) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.file = folder / "rows.bin"
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        self.rows: dict[str, int] = {}

    def fill(self, keys: Iterable[str], make: Callable[[list[str]], Iterable[Made]]) -> None:
        """Store what `make` yields for those keys that are not stored yet, and update `rows`."""
        with FileLock(self.folder / "lock"), closing(self._index()) as index, self.file.open("ab") as file:
            with index:
                index.execute("DELETE FROM arrays WHERE row >= ?", [self.file.stat().st_size // self.row_bytes])
            self.rows = dict(index.execute("SELECT key, row FROM arrays"))
            file.truncate(len(self.rows) * self.row_bytes)
            missing = [key for key in dict.fromkeys(keys) if key not in self.rows]
            if not missing:
                return
            self._require_space(len(missing))
            made = iter(make(missing))
            while chunk := list(islice(made, COMMIT_EVERY)):
                for key, array, facts in chunk:
                    file.write(array.astype(self.dtype, copy=False).tobytes())
                    self.rows[key] = len(self.rows)
                    index.execute("INSERT INTO arrays VALUES (?, ?, ?)", [key, self.rows[key], json.dumps(facts)])
                file.flush()
                os.fsync(file.fileno())
                index.commit()

    def facts(self) -> Iterable[tuple[str, dict[str, Any]]]:
        with closing(self._index()) as index:
            for key, facts in index.execute("SELECT key, facts FROM arrays"):
                yield key, json.loads(facts)

    def array(self) -> np.ndarray:
        return np.memmap(self.file, self.dtype, "r", shape=(len(self.rows), *self.shape)).view(np.ndarray)

    def _index(self) -> sqlite3.Connection:
        index = sqlite3.connect(self.folder / "index.sqlite", timeout=60)
        index.execute("CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, row INTEGER, facts TEXT)")
        return index

    def _require_space(self, count: int) -> None:
        needed, free = count * self.row_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"Caching {count:,} images in {self.folder} needs {needed / 1e6:,.0f} MB, and the disk has "
                f"{free / 1e6:,.0f} MB free. Free some space (`mrdf clean`), or lower data.max_views."
            )

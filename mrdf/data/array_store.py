"""Named arrays of fixed shapes, kept by key in one memory-mapped file that only grows.

This cache is ours because DVC's works a stage at a time: one new image would decode or encode all of them again.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from mrdf.core.errors import InputError

COMMIT_EVERY = 128
INDEX, ROWS, ERASED = "index.sqlite", "rows.bin", "erased "

Entry = tuple[str, Mapping[str, np.ndarray], dict[str, Any]]
"""A key, its arrays, and facts to keep beside them."""


class ArrayStore:
    """Rows are written before the index names them, so a run that is killed leaves nothing half-made."""

    def __init__(self, folder: Path, shapes: Mapping[str, tuple[int, ...]], dtypes: Mapping[str, Any] | type) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.shapes, self.file = folder, shapes, folder / ROWS
        types = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(shapes, dtypes)
        self.row_type = np.dtype([(name, types[name], shape) for name, shape in shapes.items()])
        self.rows: dict[str, int] = {}

    def fill(self, keys: Iterable[str], compute: Callable[[list[str]], Iterable[Entry]]) -> None:
        """Store what `compute` yields for those keys that are not stored yet, and update `rows`."""
        row_bytes = self.row_type.itemsize
        with FileLock(self.folder / "lock"), closing(_index(self.folder)) as index, self.file.open("ab") as file:
            if _row_bytes(index) != row_bytes:
                index.execute(f"PRAGMA user_version = {row_bytes}")
            with index:
                index.execute("DELETE FROM arrays WHERE row >= ?", [self.file.stat().st_size // row_bytes])
            self.rows = dict(index.execute("SELECT key, row FROM arrays"))
            file.truncate(len(self.rows) * row_bytes)
            missing = [key for key in dict.fromkeys(keys) if key not in self.rows]
            if not missing:
                return
            self._require_space(len(missing))
            entries = iter(compute(missing))
            while chunk := list(islice(entries, COMMIT_EVERY)):
                for key, arrays, facts in chunk:
                    file.writelines(
                        arrays[name].astype(self.row_type[name].base, copy=False).tobytes() for name in self.shapes
                    )
                    self.rows[key] = len(self.rows)
                    index.execute("INSERT INTO arrays VALUES (?, ?, ?)", [key, self.rows[key], json.dumps(facts)])
                file.flush()
                os.fsync(file.fileno())
                index.commit()

    def facts(self) -> Iterable[tuple[str, dict[str, Any]]]:
        with closing(_index(self.folder)) as index:
            for key, facts in index.execute("SELECT key, facts FROM arrays WHERE facts IS NOT NULL"):
                yield key, json.loads(facts)

    def arrays(self) -> dict[str, np.ndarray]:
        """Each is [rows, *shape]."""
        table = np.memmap(self.file, self.row_type, "r", shape=len(self.rows)).view(np.ndarray)
        return {name: table[name] for name in self.shapes}

    def _require_space(self, count: int) -> None:
        needed, free = count * self.row_type.itemsize, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"Caching {count:,} images in {self.folder} needs {needed / 1e6:,.0f} MB, and the disk has "
                f"{free / 1e6:,.0f} MB free. Free some space (`mrdf clean`), or lower data.max_views."
            )


def erase_rows(folder: Path, is_unwanted: Callable[[str], bool]) -> None:
    """Overwrite the rows of some keys in any store, and leave the others where they are.

    The index gives a row up before it is overwritten, so that no key ever names zeros.
    """
    with FileLock(folder / "lock"), closing(_index(folder)) as index:
        # An earlier release did not note the size of a row, and nothing reads its stores any more.
        if not (row_bytes := _row_bytes(index)):
            index.execute("DELETE FROM arrays")
        rows = dict(index.execute("SELECT key, row FROM arrays"))
        erased = [(f"{ERASED}{row}", key) for key, row in rows.items() if key.startswith(ERASED) or is_unwanted(key)]
        index.executemany("UPDATE arrays SET key = ?, facts = NULL WHERE key = ?", erased)
        index.commit()
        index.execute("VACUUM")
        (folder / ROWS).touch()
        with (folder / ROWS).open("r+b") as file:
            # A run that was killed may have left rows that the index never named.
            size = file.truncate(min(len(rows) * row_bytes, file.seek(0, os.SEEK_END)))
            for start in (rows[key] * row_bytes for _, key in erased):
                file.seek(start)
                file.write(bytes(max(0, min(row_bytes, size - start))))
            file.flush()
            os.fsync(file.fileno())


def _index(folder: Path) -> sqlite3.Connection:
    # SQLite would create it without write access for a group.
    (folder / INDEX).touch()
    index = sqlite3.connect(folder / INDEX, timeout=60)
    index.execute("CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, row INTEGER, facts TEXT)")
    return index


def _row_bytes(index: sqlite3.Connection) -> int:
    return int(index.execute("PRAGMA user_version").fetchone()[0])

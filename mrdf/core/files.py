"""Reading and writing files: atomic writes, versioned records, CSV that spreadsheets leave alone."""

import csv
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from mrdf.core.errors import InputError

FORMAT = 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        # safetensors makes its files private, whatever the umask.
        scratch.chmod(mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def as_cell(value: Any) -> Any:
    """Keep a spreadsheet from running the user's text as a formula."""
    if (
        isinstance(value, str)
        and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        and not re.fullmatch(r"-[\d.]+", value)
    ):
        return "'" + value
    return value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_cell, header))
        writer.writerows(map(as_cell, row) for row in rows)


def digest_of(*parts: Any) -> str:
    """A stable hash of JSON-like values and records."""
    text = json.dumps(parts, sort_keys=True, default=lambda record: record.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def file_digests(files: Iterable[str], memo: Path) -> dict[str, str | OSError]:
    """Each file's hash, or why it cannot be read. `memo` keeps the hashes of files that have not changed.

    DVC has such a memo too, but only for files in the workspace that dvc.yaml names.
    """
    known: dict[str, str] = read_json(memo) if memo.exists() else {}
    current, digests = {}, dict[str, str | OSError]()
    for file in files:
        try:
            stat = os.stat(file)  # noqa: PTH116
            # A copy can restore a file's modification time, but not its change time.
            stamp = f"{file}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
            digests[file] = current[stamp] = known.get(stamp) or file_digest(Path(file))
        except OSError as error:
            digests[file] = error
    if current != known:
        write_json(memo, current)
    return digests


class Record(BaseModel):
    """A JSON file that carries the version of its format. A class whose format changes raises the default."""

    format: int = 1

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json() + "\n")

    @classmethod
    def migrate(cls, values: dict[str, Any]) -> dict[str, Any] | None:
        """The values of an older format in today's; None for a file that its stage simply makes again."""
        return None

    @classmethod
    def load(cls, path: Path) -> Self:
        current = cls.model_fields["format"].default
        try:
            values = read_json(path)
            if (stored := values.get("format", current)) > current:
                raise InputError(f"{path} has format {stored}; this MRDF reads {current}. Upgrade MRDF.")
            if stored < current and not (values := cls.migrate(values | {"format": current})):
                raise InputError(f"{path} was made by an earlier MRDF. Run `mrdf upgrade`, then `dvc repro`.")
            return cls.model_validate(values)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}). Restore it, or make it again.") from None

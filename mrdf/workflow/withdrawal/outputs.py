"""The stages' outputs in work/ and in DVC's cache. One that names a forgotten patient is deleted, and made again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.data.case import Case, CaseList
from mrdf.workflow.withdrawal.traces import Words

CASE_LIST_START = b'{"format":2,"cases":'


@dataclass
class Outputs:
    cache: Path
    not_ours: set[str]
    """The hashes of what the user keeps in DVC. The cache may hold the only copy."""
    remotes: list[str]

    @classmethod
    def open(cls) -> Outputs:
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        not_ours = set()
        with Repo() as repo:
            for _ in repo.brancher(all_commits=True):
                with suppress(DvcException):
                    outs = [out for out in repo.index.outs if not str(out.stage.cmd).startswith("mrdf stage ")]
                    not_ours |= {out.hash_info.value for out in outs if out.hash_info}
            return cls(Path(repo.cache.local.path), not_ours, list(repo.config["remote"]))

    @property
    def cache_is_ours(self) -> bool:
        """One outside the workspace may serve other projects too."""
        return self.cache.resolve().is_relative_to(Path.cwd().resolve())

    def stored_cases(self) -> Iterator[Case]:
        for path in filter(_is_case_list, [*paths.WORK.glob("*"), *self._objects().values()]):
            with suppress(ValueError):
                yield from CaseList.model_validate_json(path.read_bytes()).cases

    def naming(self, words: Words) -> tuple[list[Path], list[Path]]:
        """The files to delete: all but the lists of cases, and those."""
        outputs = [*self._in_work(), *(self._in_cache() if self.cache_is_ours else ())]
        naming = set(filter(words.are_in_file, {path for files in outputs for path in files}))
        # A folder's other files may hold the same cases' features, without their ids.
        unnamed = {path for files in outputs if naming.intersection(files) for path in files} - naming
        lists = set(filter(_is_case_list, naming))
        return [*unnamed, *(naming - lists)], list(lists)

    def left_in_cache(self, words: Words) -> list[Path]:
        """Copies of the user's own files; and in a shared cache, outputs too."""
        return [path for path in self._objects().values() if words.are_in_file(path)]

    def _in_work(self) -> Iterator[list[Path]]:
        for output in set(paths.WORK.glob("*")) - {paths.CODE}:
            yield [path for path in (output, *output.rglob("*")) if path.is_file()]

    def _in_cache(self) -> list[list[Path]]:
        """Each file by itself, and the files of each folder together."""
        objects = self._objects()
        folders = {
            name: [entry["md5"] for entry in read_json(path)] for name, path in objects.items() if name.endswith(".dir")
        }
        spared = self.not_ours.union(folders, *(folders.get(name, ()) for name in self.not_ours))
        groups = [*([name] for name in objects), *folders.values()]
        return [[objects[name] for name in names if name in objects and name not in spared] for names in groups]

    def _objects(self) -> dict[str, Path]:
        files = (path for path in self.cache.rglob("*") if path.is_file())
        return {path.parent.name + path.name: path for path in files}


def delete_outputs(files: list[Path]) -> None:
    for path in files:
        path.unlink()
    for folder in sorted({parent for path in files for parent in path.parents}, reverse=True):
        if paths.WORK in folder.parents and not any(folder.iterdir()):
            folder.rmdir()


def _is_case_list(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(CASE_LIST_START)) == CASE_LIST_START

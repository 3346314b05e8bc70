"""Keeping a workspace's cases out of git."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from mrdf.core.paths import TEMPLATE

FOR_GIT = (
    "params.yaml",
    "dvc.yaml",
    "dvc.lock",
    ".gitignore",
    ".dvcignore",
    ".dvc/",
    "data/",
    "pipelines/",
    "methods/",
    "results/",
)
AUTHOR = ("-c", "user.name=mrdf init", "-c", "user.email=mrdf@localhost", "-c", "commit.gpgsign=false")


def set_up_git(folder: Path, created: list[str], data_files: Iterable[Path]) -> None:
    """`created` are the workspace's new files. `data_files` are the user's sheets and images, wherever they lie."""
    ignore_file, ignored = folder / ".gitignore", (TEMPLATE / ".gitignore").read_text(encoding="utf-8")
    in_repository = (folder / ".git").exists() or bool(_git(folder, "ls-files", check=False))
    if in_repository or ignore_file.exists():
        # The user's other files are none of our business.
        ignored = ignored.partition("\n# A checkout")[0].replace("/data/*\n!/data/README.md\n", "/data/phantom/\n")
    else:
        # The user's data may lie here too, and naming it could put a patient's name in git.
        ignored = "# Only these are for git.\n/*\n" + "".join(f"!/{name}\n" for name in FOR_GIT) + "\n" + ignored
    _append(ignore_file, ignored)
    if not in_repository:
        # `dvc exp` and MLflow's record of the commit need a first commit.
        _git(folder, "init")
        _git(folder, "add", "--force", ".gitignore", *created)
        _git(folder, *AUTHOR, "commit", "-m", "Create the workspace")
    root = _git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
    inside = (path.relative_to(root) for path in data_files if path.is_relative_to(root))
    # This list is never committed, so it may name them.
    _append(
        exclude_file(folder),
        "".join(sorted({"/" + re.sub(r"[\\\[\]]| $", r"\\\g<0>", path.as_posix()) + "\n" for path in inside})),
    )


def exclude_file(folder: Path) -> Path:
    """Where `set_up_git` listed the user's files."""
    return folder / _git(folder, "rev-parse", "--git-path", "info/exclude", check=False).strip()


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    return subprocess.run(["git", *arguments], cwd=folder, check=check, capture_output=True, text=True).stdout


def _append(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" * bool(file.tell()) + text)

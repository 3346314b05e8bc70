"""Check params.yaml, and hash each stage's source, so that DVC can depend on an installed package."""

import ast
from functools import cache
from pathlib import Path

from mrdf.config.catalogue import check_tables
from mrdf.config.params import Params, Variant
from mrdf.core import paths
from mrdf.core.files import digest_of, write_text
from mrdf.core.paths import PACKAGE
from mrdf.workflow.stages.folds import outside_digests


def run(params: Params) -> None:
    check_tables(params)
    for source in (PACKAGE / "workflow/stages").glob("[a-z]*.py"):
        write_text(paths.CODE / source.stem, stage_digest(source.stem) + "\n")
    groups = {"candidates": params.candidates.values(), "ablations": params.ablations.values(), "tables": [Variant()]}
    for group, variants in groups.items():
        digests = {digest for variant in variants for digest in outside_digests(params.varied(variant))}
        write_text(paths.CODE / f"files_of_{group}", digest_of(sorted(digests)) + "\n")
    # DVC wants the folders that a stage depends on to exist, even with nothing to fill them.
    for folder in (paths.ABLATION_FOLDS, paths.TABLE_FOLDS):
        folder.mkdir(exist_ok=True)


def stage_sources(stage: str) -> set[Path]:
    """The stage's module, and every module or page template of ours that it leads to."""
    found, waiting = set(), [PACKAGE / "workflow/stages" / f"{stage}.py"]
    while waiting:
        if (source := waiting.pop()) not in found:
            found.add(source)
            waiting += _parsed(source)[1]
    return found


def stage_digest(stage: str) -> str:
    return digest_of(sorted(_parsed(source)[0] for source in stage_sources(stage)))


@cache
def _parsed(source: Path) -> tuple[str, list[Path]]:
    """A hash that ignores comments and layout, and the files that this one uses."""
    text = source.read_text(encoding="utf-8")
    if source.suffix != ".py":
        return digest_of(text), []
    tree = ast.parse(text)
    used = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == "mrdf":
            module = PACKAGE.joinpath(*node.module.split(".")[1:])
            used += [module.with_suffix(".py"), *(module / f"{name.name}.py" for name in node.names)]
    if source.stem.endswith("_page") or source.stem == "html":
        used += source.parent.glob("templates/*")
    return digest_of(ast.unparse(tree)), [path for path in used if path.is_relative_to(PACKAGE) and path.is_file()]

"""Check params.yaml, and hash what DVC cannot watch: a stage's code and libraries, and files that settings name."""

from collections.abc import Iterable
from pathlib import Path

from mrdf.config.catalogue import table_variants
from mrdf.config.params import Params
from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.core.access import close_folders
from mrdf.core.files import digest_of, file_digests, write_text
from mrdf.core.source_hash import source_digest
from mrdf.workflow.caches import prune_caches
from mrdf.workflow.model_check import check_settings
from mrdf.workflow.upgrade import require_current_format


def run(params: Params) -> None:
    require_current_format()
    check_settings(params)
    close_folders()
    prune_caches(params)
    for source in Path(__file__).parent.glob("[a-z]*.py"):
        write_text(paths.CODE / source.stem, source_digest(source) + "\n")
    groups = {
        "candidates": params.candidates.values(),
        "ablations": params.ablations.values(),
        "tables": table_variants(params),
    }
    for group, variants in groups.items():
        files = sorted(
            {str(file) for variant in variants for file in named_files(params.recipe_of(variant)) if file.is_file()}
        )
        digests = file_digests(files, paths.CACHE / f"files_of_{group}.json")
        write_text(paths.CODE / f"files_of_{group}", digest_of(sorted(map(str, digests.values()))) + "\n")
    # DVC wants the folders that a stage depends on to exist, even with nothing to fill them.
    for folder in (paths.ABLATION_FOLDS, paths.TABLE_FOLDS):
        folder.mkdir(exist_ok=True)


def named_files(recipe: Recipe) -> Iterable[Path]:
    weights = recipe.model.pretrained
    if recipe.method:
        return [Path(recipe.method.name), *(paths.WEIGHTS.glob("*.safetensors") if weights else ())]
    if isinstance(weights, str):
        return [Path(weights).expanduser()]
    return [paths.fetched_weights(recipe.model.backbone)] if weights else []

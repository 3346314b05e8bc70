"""Write the final model as a bundle, check it against PyTorch, and score the hold-out."""

import shutil

import numpy as np
import torch
from safetensors.torch import load_file

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import digest_of, file_digest, read_json, write_text
from mrdf.core.terminal import say
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Holdout, Judge, Outcome
from mrdf.export.int8 import add_int8
from mrdf.export.onnx_graphs import export_graphs, verify_graphs
from mrdf.inference.bundle import MANIFEST, MODEL_CARD, SELF_TEST, TYPICAL_TOKENS, Graphs, Manifest
from mrdf.inference.ood import Familiar, describe
from mrdf.models.paper.network import MRDF
from mrdf.study.model_card import model_card
from mrdf.training.loader import Feed
from mrdf.training.records import Run
from mrdf.workflow.stages.preprocess import load_images

DESCRIBED_IMAGES = 2000
TYPICAL_IMAGES = 32


def run(params: Params) -> None:
    dataset, final, folder = Dataset.load(paths.DATASET), Run.load(paths.FINAL_RUN), paths.BUNDLE
    parts, store = Splits.load(paths.SPLITS).parts(dataset, None), load_images(dataset)
    model = MRDF(final.recipe.model, final.layout, final.images.size, len(final.vocabulary), final.max_sentences)
    model.load_state_dict(load_file(paths.FINAL_WEIGHTS))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    export_graphs(model, final.images.size, list(final.layout.views.values()), folder)
    validation = Feed(parts.validation, final.layout, store, final.vocabulary, final.max_sentences)
    difference = verify_graphs(model, Graphs(folder), validation, final.decision)
    fit = Feed(parts.fit, final.layout, store)
    form = f"The ONNX model agrees with PyTorch to {difference:.1e} in every probability checked. "
    form += add_int8(folder, fit, validation, final.decision)
    say(form)

    familiar, typical = _usual_images(model, fit, list(final.layout.views))
    np.save(folder / TYPICAL_TOKENS, typical)
    settings = {
        "name": params.registered_name,
        "synthetic": dataset.synthetic,
        "layout": final.layout,
        "images": final.images,
        "columns": read_json(paths.COLUMNS) | {"groups": []},
        "skips_blank_images": params.data.on_problem.blank_image == "skip_image",
        "decision": final.decision,
        "vocabulary": final.vocabulary,
        "max_words": final.recipe.reports.max_words,
        "draft_samples": final.recipe.model.draft_samples,
    }
    files = {own.relative_to(folder).as_posix(): file_digest(own) for own in sorted(folder.rglob("*.*"))}
    bundle_id = digest_of(settings, final.recipe.model, file_digest(paths.FINAL_WEIGHTS), files.get(SELF_TEST))
    manifest = Manifest.model_validate({"id": bundle_id, "familiar": familiar, "files": files, **settings})

    with ReportScorer() as scorer:
        judge = Judge(dataset, params.evaluation, scorer)
        holdout = Holdout(figures=judge.figures(Outcome.of([final.scored], dataset)) if parts.scored else None)
    holdout.save(paths.HOLDOUT)
    summary, evaluation = Summary.load(paths.DATA_SUMMARY), Evaluation.load(paths.EVALUATION)
    write_text(folder / MODEL_CARD, model_card(manifest, summary, final, evaluation, holdout, form))
    manifest.save(folder / MANIFEST)
    paths.FINAL_CHECKPOINT.unlink(missing_ok=True)


@torch.inference_mode()
def _usual_images(model: MRDF, fit: Feed, modalities: list[str]) -> tuple[dict[str, Familiar], np.ndarray]:
    """What each modality's images are like, and their average tokens, which heatmaps hide evidence behind."""
    familiar = {}
    typical = np.zeros((len(modalities), model.streams[0].grid ** 2, model.streams[0].channels), np.float32)
    for number, (stream, rows) in enumerate(zip(model.streams, fit.rows, strict=True)):
        rows = np.random.default_rng(0).permutation(rows[rows >= 0])[:DESCRIBED_IMAGES]
        if len(rows):
            familiar[modalities[number]] = Familiar.fit(np.stack([describe(fit.array[row]) for row in rows]))
            typical[number] = stream(torch.from_numpy(fit.array[rows[:TYPICAL_IMAGES]])).mean(0).numpy()
    return familiar, typical

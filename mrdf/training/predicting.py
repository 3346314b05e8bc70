"""A trained model's logits, drafts and speed, in PyTorch."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mrdf.core.files import replacing
from mrdf.evaluation.run_record import Run
from mrdf.inference.word_drafts import Drafter
from mrdf.models.guided_decoder import create_decoder
from mrdf.training.hardware import Hardware
from mrdf.training.loader import Batch, CaseLoader, in_chunks

DRAFTS_AT_ONCE = 64
# Fitting a composer takes memory by the reports times their terms.
MAX_REPORTS = 5000


@torch.inference_mode()
def predict_logits(
    model: Any, loader: CaseLoader, hardware: Hardware, batch_size: int
) -> tuple[np.ndarray, Tensor, float]:
    """The logits [cases, heads, classes], what the decoder is given, and the seconds that they took."""
    model.eval()
    started = time.perf_counter()
    with hardware.autocast():
        outputs = [model.predict(batch.views, batch.present) for batch in loader.batches(batch_size, hardware.device)]
    logits, visual = (torch.cat(part).float() for part in zip(*outputs, strict=True))
    return logits.cpu().numpy(), visual, time.perf_counter() - started


@torch.inference_mode()
def describe_views(model: Any, batch: Batch, hardware: Hardware) -> np.ndarray:
    """[cases, slots, D]: the visual vector with each view alone, and zeros for an absent one."""
    present, sizes, by_slot = torch.cat(batch.present, dim=1), [mask.shape[1] for mask in batch.present], []
    for alone in torch.eye(present.shape[1], dtype=torch.bool):
        with hardware.autocast():
            visual = model.eval().predict(batch.views, list((present & alone).split(sizes, dim=1)))[1]
        by_slot.append(torch.where(present[:, alone], visual.float().cpu(), 0))
    return torch.stack(by_slot, dim=1).numpy()


def save_descriptions(
    model: Any, run: Run, train: CaseLoader, test: CaseLoader | None, hardware: Hardware, path: Path
) -> None:
    """Of the views of training cases that have a report, and of the test cases: all that drafting needs of a model."""
    written = np.flatnonzero([bool(case.report) for case in train.cases])
    rows = np.sort(np.random.default_rng(0).permutation(written)[:MAX_REPORTS])
    slots, composes = sum(run.layout.views.values()), not run.vocabulary

    def describe(loader: CaseLoader | None, rows: np.ndarray, needed: bool) -> np.ndarray:
        if not (loader and len(rows) and needed):
            return np.zeros((len(rows), slots, 1), np.float16)
        batches = loader.batches_of(in_chunks(rows, run.recipe.train.cases_at_once), hardware.device)
        return np.concatenate([describe_views(model, batch, hardware).astype(np.float16) for batch in batches])

    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            case_ids=np.array([train.cases[row].id for row in rows], str),
            # The other methods' networks do not take a view alone, so their readers learn from missing views only.
            train=describe(train, rows, composes or (slots > 1 and not run.recipe.method)),
            test=describe(test, np.arange(len(test or ())), composes),
        )


def drafter_for(run: Run) -> Drafter:
    # The other methods decode as published.
    samples = 0 if run.recipe.method else run.recipe.model.draft_samples
    return Drafter(run.vocabulary, run.recipe.reports.max_words, samples)


@torch.inference_mode()
def write_drafts(decoder: Any, visual: Tensor, diagnoses: np.ndarray, drafter: Drafter) -> list[str]:
    chunks = zip(
        visual.split(DRAFTS_AT_ONCE), torch.from_numpy(diagnoses).to(visual).split(DRAFTS_AT_ONCE), strict=True
    )
    return [draft for chunk in chunks for draft in decoder.drafts(*chunk, drafter)]


def save_decoder(decoder: torch.nn.Module, visual: Tensor, path: Path) -> None:
    """With the test cases' visual vectors, to draft once the other folds have calibrated their diagnoses."""
    with replacing(path) as scratch:
        save_file(
            {name: tensor.cpu().clone() for name, tensor in (decoder.state_dict() | {"visual": visual}).items()},
            scratch,
        )


def draft_from_saved(run: Run, path: Path, decisions: np.ndarray) -> list[str]:
    state = load_file(path)
    visual = state.pop("visual")
    decoder = create_decoder(run.recipe.model, run.layout, len(run.vocabulary), run.max_sentences, visual.shape[1])
    decoder.load_state_dict(state)
    return write_drafts(decoder.eval(), visual, decisions[:, : len(run.layout.diagnosis.classes)], drafter_for(run))

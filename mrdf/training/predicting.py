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
from mrdf.inference.drafting import Drafter
from mrdf.models.guided_decoder import create_decoder
from mrdf.training.hardware import Hardware
from mrdf.training.loader import CaseLoader

DRAFTS_AT_ONCE = 64


@torch.inference_mode()
def predict_logits(
    model: Any, loader: CaseLoader, hardware: Hardware, batch_size: int
) -> tuple[np.ndarray, Tensor, float]:
    """The logits [cases, heads, classes], what the decoder is given, and the seconds that they took."""
    model.eval()
    started = time.perf_counter()
    # Without gradients a GPU has room for more, and needs more to be busy.
    size = batch_size * (4 if hardware.device.type == "cuda" else 1)
    with hardware.autocast():
        outputs = [model.predict(batch.views, batch.present) for batch in loader.batches(size, hardware.device)]
    logits, visual = (torch.cat(part).float() for part in zip(*outputs, strict=True))
    return logits.cpu().numpy(), visual, time.perf_counter() - started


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

"""A trained model's logits, reports and speed."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from mrdf.drafting import draft_reports
from mrdf.models.network import MRDF
from mrdf.models.relstm import ReLSTM
from mrdf.training.batches import Feed
from mrdf.training.hardware import Hardware

DRAFTS_AT_ONCE = 256


@torch.inference_mode()
def encode(model: MRDF, feed: Feed, hardware: Hardware, batch_size: int) -> tuple[np.ndarray, torch.Tensor, float]:
    """The logits, the visual vectors and the seconds that they took."""
    model.eval()
    started = time.perf_counter()
    with hardware.autocast():
        outputs = [model(batch.views, batch.present) for batch in feed.batches(batch_size, hardware.device)]
    logits, visual = (torch.cat(part).float() for part in zip(*outputs, strict=True))
    return logits.cpu().numpy(), visual, time.perf_counter() - started


@torch.inference_mode()
def write_drafts(
    decoder: ReLSTM, visual: torch.Tensor, diagnoses: np.ndarray, vocabulary: list[str], max_words: int
) -> list[str]:
    def step(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        outputs = decoder.step(*(torch.from_numpy(array).to(visual.device) for array in arrays))
        return [output.cpu().numpy() for output in outputs]

    drafts = []
    labels = torch.from_numpy(diagnoses).to(visual)
    for chunk in zip(visual.split(DRAFTS_AT_ONCE), labels.split(DRAFTS_AT_ONCE), strict=True):
        topics, stop_logits = (output.cpu().numpy() for output in decoder.plan(*chunk))
        drafts += draft_reports(topics, stop_logits, step, vocabulary, max_words)
    return drafts

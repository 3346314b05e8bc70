"""A trained model's logits, reports and speed."""

import time
from typing import Any

import numpy as np
import torch

from mrdf.evaluation.metrics import Scored
from mrdf.inference.decision import Decision
from mrdf.inference.drafting import Drafter
from mrdf.models.baselines.decoders import Decoder
from mrdf.training.hardware import Hardware
from mrdf.training.loader import Feed
from mrdf.training.records import Predictions, Timing

DRAFTS_AT_ONCE = 64


def predict(
    model: Any,
    feed: Feed,
    timed: Feed | None,
    decision: Decision,
    drafter: Drafter,
    hardware: Hardware,
    batch_size: int,
) -> tuple[Predictions, Timing]:
    """The time is that of `timed`, if it is given."""
    logits, visual, seconds = encode(model, feed, hardware, batch_size)
    scored = Scored.of(logits, feed.labels, decision)
    predictions = Predictions(
        case_ids=[case.id for case in feed.cases],
        probabilities=scored.probabilities.round(7).tolist(),
        predicted=scored.predicted.tolist(),
        drafts=write_drafts(model.decoder, visual, scored.predicted, drafter) if model.decoder else [""] * len(feed),
    )
    count = len(timed or feed)
    each = (encode(model, timed, hardware, batch_size)[2] if timed else seconds) / count
    timing = Timing(device=str(hardware), timed_cases=count, ms_per_case=1000 * each, test_seconds=each * len(feed))
    return predictions, timing


@torch.inference_mode()
def encode(
    model: torch.nn.Module, feed: Feed, hardware: Hardware, batch_size: int
) -> tuple[np.ndarray, torch.Tensor, float]:
    """The logits, the visual vectors and the seconds that they took."""
    model.eval()
    started = time.perf_counter()
    # Without gradients a GPU has room for more, and needs more to be busy.
    size = batch_size * (4 if hardware.device.type == "cuda" else 1)
    with hardware.autocast():
        outputs = [model(batch.views, batch.present) for batch in feed.batches(size, hardware.device)]
    logits, visual = (torch.cat(part).float() for part in zip(*outputs, strict=True))
    return logits.cpu().numpy(), visual, time.perf_counter() - started


@torch.inference_mode()
def write_drafts(decoder: Decoder, visual: torch.Tensor, diagnoses: np.ndarray, drafter: Drafter) -> list[str]:
    chunks = zip(
        visual.split(DRAFTS_AT_ONCE), torch.from_numpy(diagnoses).to(visual).split(DRAFTS_AT_ONCE), strict=True
    )
    return [draft for chunk in chunks for draft in decoder.drafts(*chunk, drafter)]

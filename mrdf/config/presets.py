"""The recipes that `mrdf init` starts from, as changes to the paper's, which are the defaults in params.py."""

from typing import Any, Literal

from mrdf.config.section import merged

Preset = Literal["demo", "cpu", "gpu", "paper"]

CPU: dict[str, Any] = {
    "images": {"size": 336},
    "reports": {"max_sentences": None},
    "split": {"holdout": 0.15},
    "model": {
        "backbone": "vit_small_patch14_dinov2.lvd142m",
        "depth": 12,
        "frozen_blocks": 12,
        "probe": True,
        "token_pool": 3,
        "fusion_width": 128,
        "window": 4,
        "heads": 4,
        "mlp_ratio": 2.0,
        "pooling": "mean_max",
        "dropout": 0.3,
        "composer": True,
        "decoder_width": 128,
        "guided_decoder": True,
        "draft_samples": 32,
    },
    "train": {
        "learning_rate": 1e-3,
        "decoder_rate_scale": 6.0,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "clip_norm": 2.0,
        "keep_epoch": "last",
        "class_balance": 0.5,
        "loss_weights": {"stop": 0.3, "word": 0.3},
        "augment": [],
        "modality_dropout": 0.3,
        "tune_thresholds": True,
    },
}

GPU = merged(
    CPU,
    {
        "images": {"size": 392},
        "model": {
            "backbone": "vit_base_patch14_dinov2.lvd142m",
            "token_pool": 2,
            "fusion_width": 256,
            "window": 7,
            "heads": 8,
            "decoder_width": 256,
        },
        # For those who unfreeze some blocks.
        "train": {"backbone_rate_scale": 0.02},
    },
)

PAPER_WITH_REPORTS = {"train": {"epochs": 50, "batch_size": 8}}


def preset_changes(preset: Preset, cases: int, has_reports: bool) -> dict[str, Any]:
    if preset == "paper":
        return PAPER_WITH_REPORTS if has_reports else {}
    # A small set needs more passes to get enough steps, and the decoder more than the classifier.
    epochs = min(60, max(10, round((12_000 if has_reports else 6_000) / cases)))
    return merged(CPU if preset == "cpu" else GPU, {"train": {"epochs": epochs}})

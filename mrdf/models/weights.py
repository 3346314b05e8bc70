"""Pretrained weights for the backbones. Fetching them is the product's one outside call."""

import re
from argparse import Namespace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import huggingface_hub
import timm
import torch
from huggingface_hub import constants
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor

from mrdf.config.recipe import ModelParams
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.models.paper.vit import ViT

WEIGHTS_FILE = "model.safetensors"
REACH_SECONDS, MAX_WAIT_SECONDS = 5, 86_400
# Where a checkpoint holds several networks, the one to take.
PREFERRED = ("model", "state_dict", "teacher", "model_state_dict")
PREFIXES = r"^((module|_orig_mod|backbone|model)\.)+"


def _hub_repository(network: str) -> str:
    config = timm.get_pretrained_cfg(network)
    if config is None or not config.hf_hub_id:
        raise InputError(f"params.yaml: timm lists no pretrained weights for {network!r}.")
    return config.hf_hub_id


def check_backbone(params: ModelParams, image_size: int) -> None:
    """Raise what training would about the backbone and its weights. Nothing is downloaded."""
    if isinstance(params.pretrained, str):
        load_pretrained([ViT(params, image_size)], params)
        return
    with torch.device("meta"):
        ViT(params, image_size)
    if params.pretrained and not paths.fetched_weights(params.backbone).is_file():
        _hub_repository(params.backbone)


def weights_file(network: str) -> Path:
    """Of one of timm's networks."""
    if paths.fetched_weights(network).is_file():
        return paths.fetched_weights(network)
    repository = _hub_repository(network)
    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    # Set-ups for a slow mirror ask for years, which overflows the HTTP client's timer.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_WAIT_SECONDS)
    try:
        # The download itself would keep trying a dead network for a minute.
        url = huggingface_hub.hf_hub_url(repository, WEIGHTS_FILE)
        huggingface_hub.get_hf_file_metadata(url, timeout=REACH_SECONDS)
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    # The errors are those of whichever HTTP client the hub's version uses.
    except Exception as error:
        raise InputError(
            f"Cannot fetch the pretrained weights ({type(error).__name__}). Without a network, run `mrdf fetch` "
            f"elsewhere and copy weights/ here, or save {WEIGHTS_FILE} from huggingface.co/{repository} "
            f"as {paths.fetched_weights(network)}."
        ) from None


def _read(path: Path) -> dict[str, Tensor]:
    """A bare state dict, or one that a training script has wrapped. No code in the file is run."""
    if not path.is_file():
        raise InputError(f"params.yaml: model.pretrained is {path}, which is not a file.")
    try:
        # MAE's checkpoints, and so RETFound's, keep their command line.
        with torch.serialization.safe_globals([Namespace]):
            checkpoint = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than weights ({type(error).__name__}). Fetch it again, or save just its "
            "state dict."
        ) from None
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path} does not hold a state dict.")
    parts = (checkpoint, *map(checkpoint.get, (*PREFERRED, *checkpoint)))
    states = [_tensors(part) for part in parts if isinstance(part, dict)]
    return next((state for state in states if any("blocks." in key for key in state)), states[0])


def _tensors(state: dict[Any, Any]) -> dict[str, Tensor]:
    """Under timm's names. A fine-tuned MAE calls its last norm fc_norm."""
    named = {re.sub(PREFIXES, "", str(key)): value for key, value in state.items() if isinstance(value, Tensor)}
    return named if "norm.weight" in named else {key.removeprefix("fc_"): value for key, value in named.items()}


def load_pretrained(backbones: list[ViT], params: ModelParams) -> None:
    """timm adapts the weights to the image size. Its own loader would let keys that match nothing pass."""
    local, vit = params.pretrained, backbones[0].vit
    path = Path(local).expanduser() if isinstance(local, str) else weights_file(params.backbone)
    weights = checkpoint_filter_fn(_read(path), vit)
    wanted = vit.state_dict()
    unmatched = [key for key, tensor in wanted.items() if key not in weights or weights[key].shape != tensor.shape]
    unmatched += [key for key in weights if key not in wanted and not _is_cut_off(key, params.depth)]
    if unmatched:
        raise InputError(
            f"The weights in {path} do not fit {params.backbone} at depth {params.depth}: {len(unmatched)} keys are "
            f"unmatched, such as {', '.join(unmatched[:3])}. Check model.backbone, backbone_args and depth."
        )
    for backbone in backbones:
        backbone.vit.load_state_dict({key: weights[key] for key in wanted})


def _is_cut_off(key: str, depth: int) -> bool:
    """Later blocks, heads, a pretraining decoder, and a position embedding that is ablated."""
    if key.startswith("blocks."):
        return int(key.split(".")[1]) >= depth
    return key.startswith(("head", "dino_head", "ibot_head", "decoder", "mask_token", "pos_embed"))

"""Pretrained weights for the backbones. Fetching them is the product's one outside call."""

from pathlib import Path

import huggingface_hub
import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import checkpoint_filter_fn

from mrdf import paths
from mrdf.errors import InputError
from mrdf.models.backbone import Backbone
from mrdf.params import ModelParams

WEIGHTS_FILE = "model.safetensors"
REACH_SECONDS = 5


def fetched_path(params: ModelParams) -> Path:
    return paths.WEIGHTS / f"{params.backbone}.safetensors"


def weights_file(params: ModelParams) -> Path:
    if isinstance(params.pretrained, str):
        path = Path(params.pretrained).expanduser()
        if path.suffix != ".safetensors" or not path.is_file():
            raise InputError(f"params.yaml: model.pretrained is {path}, which is not a .safetensors file.")
        return path
    if fetched_path(params).is_file():
        return fetched_path(params)
    config = timm.get_pretrained_cfg(params.backbone)
    if config is None or not config.hf_hub_id:
        raise InputError(f"params.yaml: timm lists no pretrained weights for model.backbone {params.backbone!r}.")
    cached = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # The download itself would keep trying a dead network for a minute.
        url = huggingface_hub.hf_hub_url(config.hf_hub_id, WEIGHTS_FILE)
        huggingface_hub.get_hf_file_metadata(url, timeout=REACH_SECONDS)
        return Path(huggingface_hub.hf_hub_download(config.hf_hub_id, WEIGHTS_FILE))
    # The errors are those of whichever HTTP client the hub's version uses.
    except Exception as error:
        raise InputError(
            f"Cannot fetch the pretrained weights ({type(error).__name__}). Without a network, run `mrdf fetch` "
            f"elsewhere and copy weights/ here, or save {WEIGHTS_FILE} from huggingface.co/{config.hf_hub_id} "
            f"as {fetched_path(params)}."
        ) from None


def load_pretrained(backbones: list[Backbone], params: ModelParams) -> None:
    """timm adapts the weights to the image size. Its own loader would let keys that match nothing pass."""
    path, vit = weights_file(params), backbones[0].vit
    try:
        weights = checkpoint_filter_fn(load_file(path), vit)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and fetch it again.") from None
    wanted = vit.state_dict()
    unmatched = [key for key, own in wanted.items() if key not in weights or weights[key].shape != own.shape]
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
    return key.startswith(("head", "decoder", "mask_token", "pos_embed"))

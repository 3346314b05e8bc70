"""Pretrained weights for the backbones. Fetching them is the product's one outside call."""

from pathlib import Path

import huggingface_hub
import timm
from safetensors import SafetensorError

from mrdf.errors import InputError
from mrdf.models.backbone import Backbone, create_vit
from mrdf.params import ModelParams

WEIGHTS_FILE = "model.safetensors"


def weights_file(params: ModelParams) -> Path:
    if isinstance(params.pretrained, str):
        path = Path(params.pretrained).expanduser()
        if path.suffix != ".safetensors" or not path.is_file():
            raise InputError(f"params.yaml: model.pretrained is {path}, which is not a .safetensors file.")
        return path
    config = timm.get_pretrained_cfg(params.backbone)
    if config is None or not config.hf_hub_id:
        raise InputError(f"params.yaml: timm lists no pretrained weights for model.backbone {params.backbone!r}.")
    cached = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(config.hf_hub_id, WEIGHTS_FILE))
    except OSError as error:
        raise InputError(
            f"Cannot fetch the pretrained weights ({type(error).__name__}). Without a network, copy "
            f"{WEIGHTS_FILE} from huggingface.co/{config.hf_hub_id} and set model.pretrained to its path."
        ) from None


def load_pretrained(backbones: list[Backbone], params: ModelParams, image_size: int) -> None:
    """timm adapts the weights to the image size; each backbone takes the blocks it has."""
    overlay = {"file": str(weights_file(params)), "custom_load": False}
    try:
        source = create_vit(params, image_size, pretrained=True, pretrained_cfg_overlay=overlay)
    except SafetensorError as error:
        raise InputError(f"{overlay['file']} is damaged ({error}). Delete it and fetch it again.") from None
    if len(source.blocks) < params.depth:
        raise InputError(
            f"params.yaml: model.depth is {params.depth}, but {params.backbone} has {len(source.blocks)} blocks."
        )
    weights = source.state_dict()
    for backbone in backbones:
        backbone.vit.load_state_dict({key: weights[key] for key in backbone.vit.state_dict()})

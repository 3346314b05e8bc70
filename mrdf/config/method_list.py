"""The methods that the paper compares with. `mrdf/models/baselines/methods.py` builds them from these rows."""

from dataclasses import dataclass, field
from typing import Any

from mrdf.config.recipe import ModelParams

KNOWN = "Wired as its authors or a standard library have it."
INFERRED = "Inferred from a description and its size."
RECALLED = "Recalled, and not checked against its paper."
VIT, RESNET18 = ModelParams().backbone, "resnet18.a1_in1k"


@dataclass
class MethodSpec:
    architecture: str
    wiring: str
    tables: str
    options: dict[str, Any] = field(default_factory=dict)
    needs: str = ""


_SINGLE_IMAGE: dict[str, dict[str, Any]] = {
    "alexnet": {},
    "vgg11": {"network": "vgg11.tv_in1k"},
    "resnet18": {"network": RESNET18},
    "resnet34": {"network": "resnet34.a1_in1k"},
    "densenet121": {"network": "densenet121.ra_in1k"},
    "vit6": {"network": VIT, "depth": 6},
    "vit12": {"network": VIT},
    "nat_b": {},
    "shunted_b": {},
    "swin_b": {"network": "swin_base_patch4_window7_224.ms_in22k_ft_in1k"},
    "vig_b": {},
}
_CAPTIONERS = {
    "cnn_rnn": (RECALLED, "table4", "image first"),
    "lrcn": (RECALLED, "table4", "image always"),
    "soft_att": (KNOWN, "table4", "image attended"),
    "tienet": (INFERRED, "table3 table4", "reads its report"),
    "co_att": (KNOWN, "table3 table4", "co-attention"),
}

METHODS = {
    **{
        name + suffix: MethodSpec("single image", KNOWN, table, {"network": name, "merge": merge} | options, needs)
        for suffix, merge, table, needs in (
            ("", None, "table2", ""),
            ("_pl", "added", "fig6", "two images"),
            ("_cl", "stacked", "fig6", "two images"),
        )
        for name, options in _SINGLE_IMAGE.items()
    },
    "resnet152_m": MethodSpec("view convolution", INFERRED, "table3", {"depth": 152, "decoder": None}),
    **{
        name + suffix: MethodSpec(architecture, INFERRED if suffix else wiring, tables, {"decoder": decoder}, "reports")
        for name, (wiring, tables, decoder) in _CAPTIONERS.items()
        for suffix, architecture in (("", "captioner"), ("_m", "view convolution"))
    },
    "p3d": MethodSpec("volume", INFERRED, "table2", {"factorized": True}),
    "resnet3d": MethodSpec("volume", INFERRED, "table2", {"factorized": False}),
    "su": MethodSpec("view maximum", INFERRED, "table2"),
    "mvmff_152": MethodSpec("view convolution", INFERRED, "table2 table4"),
    "mvmff_101": MethodSpec("view convolution", INFERRED, "table2", {"depth": 101}),
    "mvdrnet": MethodSpec("channel attention", INFERRED, "table2"),
    "mmefm1": MethodSpec("global attention", INFERRED, "table2 table3 table4", {"depth": 12}),
    "mmefm2": MethodSpec("global attention", INFERRED, "table2 table3 table4", {"depth": 6}),
    "wang": MethodSpec("concatenated pairs", KNOWN, "table2", needs="two images"),
    "transmed": MethodSpec("tokens from a CNN", INFERRED, "table2"),
    "mil_vt": MethodSpec("multiple instance", KNOWN, "table2"),
    "xiao": MethodSpec("cross-attending pairs", INFERRED, "table2", needs="two images"),
}

"""Params and Time of Table 2's methods at full size, for 1 + 4 views and 10 classes, with random weights.

Usage: python benchmarks/methods.py [CASES]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from mrdf.config.catalogue import TABLES
from mrdf.config.params import Params
from mrdf.config.recipe import Variant
from mrdf.models.baselines.methods import create_method
from mrdf.training.hardware import choose_hardware
from mrdf.training.predicting import predict_logits
from speed.setting import PAPER, Setting

params = Params(model={"pretrained": False})
hardware = choose_hardware(params.train)
print(hardware)
with TemporaryDirectory() as folder:
    setting = Setting(Path(folder))
    loader = setting.loader(int(sys.argv[1]) if len(sys.argv) > 1 else 16)
    for name in (*TABLES["table2"][1], "mrdf"):
        model = setting.network() if name == "mrdf" else create_method(params.recipe_of(Variant(method=name)), PAPER)
        # The first pass warms up.
        seconds = [
            predict_logits(model.to(hardware.device), loader, hardware, params.train.batch_size)[2] for _ in range(2)
        ][1]
        millions = sum(weight.numel() for weight in model.parameters()) / 1e6
        print(f"{name:12} {millions:7.2f}M {1000 * seconds / len(loader):7.0f} ms a case", flush=True)

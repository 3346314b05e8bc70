"""What users get: the `cpu` and `gpu` presets, beside the script that they would write."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms

from mrdf.config.data_params import Columns
from mrdf.config.preparation_params import ImageParams
from mrdf.config.recipe import TrainParams
from mrdf.core.files import write_text
from mrdf.data.images.prepare import prepare
from mrdf.data.schema import Schema
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.inference.bundle import MANIFEST, TYPICAL_TOKENS, Manifest
from mrdf.inference.decision import DecisionRule, TargetRule
from mrdf.inference.graphs import Graphs
from mrdf.inference.image_measures import measure_image
from mrdf.inference.ood import OodDetector
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.quality import QualityLimits
from mrdf.inference.runtimes import Bfloat16Session, has_bfloat16
from mrdf.models.fundus_model import FundusModel
from mrdf.models.tracing import trace
from mrdf.training.feature_cache import FeaturePass
from mrdf.training.hardware import choose_hardware
from speed.network import predict_gpu, train_gpu
from speed.setting import PAPER, Benchmark, Setting

IMAGES, SIDE, SCRIPT_BATCH = 8, 1280, 4
ONE_PHOTOGRAPH = Schema(views={"cfp": 1}, targets=PAPER.targets)


def _off_the_shelf(setting: Setting, photograph: Path) -> dict[str, Callable[[], object]]:
    """timm's backbone on files that Pillow resizes, under autocast where that is quicker; and the same in OpenVINO."""
    model = setting.model
    options: dict[str, Any] = {"img_size": setting.size, "depth": model.depth, **model.backbone_args}
    vit = timm.create_model(model.backbone, **options).eval()
    load = transforms.Compose([Image.open, transforms.Resize((setting.size, setting.size)), transforms.ToTensor()])

    def batches() -> tuple[torch.Tensor, ...]:
        return torch.stack([load(photograph) for _ in range(IMAGES)]).split(SCRIPT_BATCH)

    @torch.inference_mode()
    def script() -> object:
        with torch.autocast("cpu", torch.bfloat16, enabled=setting.has_bfloat16):
            return [vit(batch) for batch in batches()]

    if not has_bfloat16():
        return {"plain": script}
    trace(vit, vit, [batches()[0][:1]], graph := setting.folder / "timm.onnx")
    session = Bfloat16Session(graph)
    return {"plain": script, "openvino": lambda: [session([image[None].numpy()]) for image in torch.cat(batches())]}


def _write_bundle(setting: Setting, photograph: Path, folder: Path) -> None:
    """With random weights, so with every check of an image but none of a lower precision."""
    model, classes = FundusModel(setting.model, ONE_PHOTOGRAPH, setting.size), ONE_PHOTOGRAPH.num_classes
    folder.mkdir()
    export_graphs(ServedModel(model, np.full((3, classes), 1 / 3), [1] * classes), ONE_PHOTOGRAPH, setting.size, folder)
    np.save(folder / TYPICAL_TOKENS, np.zeros(0))
    pixels = prepare(photograph, "cfp", images := ImageParams(size=setting.size)).pixels
    Manifest(
        id="",
        name="benchmark",
        synthetic=True,
        layout=ONE_PHOTOGRAPH,
        images=images,
        columns=Columns(modalities={"cfp": ["cfp"]}),
        skips_blank_images=False,
        decision=DecisionRule(targets=[TargetRule(offsets=[0] * classes)]),
        vocabulary=[],
        max_words=0,
        draft_samples=0,
        ood_detectors={"cfp": OodDetector.fit([pixels], setting.size)},
        quality_limits={"cfp": QualityLimits.fit([measure_image(pixels)], np.ones((1, 1), bool))},
        files={},
    ).save(folder / MANIFEST)


def predict_preset(setting: Setting) -> Benchmark:
    """A sheet of photographs through `Predictor`: decoding, checks, the backbone, all heads and the decision."""
    photograph, folder = setting.photographs(SIDE)["cfp"], setting.folder / "bundle"
    _write_bundle(setting, photograph, folder)
    write_text(
        sheet := setting.folder / "cases.csv",
        "case_id,cfp\n" + "".join(f"{n},{photograph.name}\n" for n in range(IMAGES)),
    )
    predictor = BundlePredictor(folder)
    predictor.graphs = Graphs(folder, "bfloat16" if has_bfloat16() else "exact")
    return Benchmark(
        IMAGES, {"ours": lambda: list(predictor.predict_sheet(sheet)), **_off_the_shelf(setting, photograph)}
    )


def backbone_pass(setting: Setting) -> Benchmark:
    """From files to the features that training stores. The first turn, which traces the encoder, is not timed."""
    photograph, encoder = setting.photographs(SIDE)["cfp"], setting.network().eval().encoder
    assert encoder
    encode, images = (
        FeaturePass(encoder, setting.size, choose_hardware(TrainParams(device="cpu"))),
        ImageParams(size=setting.size),
    )

    def ours() -> object:
        return list(encode(prepare(photograph, "cfp", images).pixels for _ in range(IMAGES)))

    return Benchmark(IMAGES, {"ours": ours, **_off_the_shelf(setting, photograph)})


ON_CPU: dict[str, Callable[[Setting], Benchmark]] = {
    "predict_preset": lambda setting: predict_preset(setting.with_preset("cpu")),
    "backbone_pass": lambda setting: backbone_pass(setting.with_preset("cpu")),
}
ON_GPU: dict[str, Callable[[Setting], Benchmark]] = {
    "train_gpu_preset": lambda setting: train_gpu(setting.with_preset("gpu"), steps=3),
    "predict_gpu_preset": lambda setting: predict_gpu(setting.with_preset("gpu"), cases=32),
}

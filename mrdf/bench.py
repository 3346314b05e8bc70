"""Our paths timed beside the plain route, in turns, on synthetic inputs and random weights."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from mrdf.data.dataset import Case
from mrdf.data.image_store import ImageStore
from mrdf.data.images import prepare
from mrdf.data.phantom import DISCS, draw_view
from mrdf.data.sheets import Picture
from mrdf.data.vocabulary import START
from mrdf.drafting import Drafter
from mrdf.models.network import MRDF
from mrdf.models.relstm import ReLSTM
from mrdf.params import ImageParams, ModelParams, TrainParams
from mrdf.schema import Schema
from mrdf.serving.bundle import Graphs
from mrdf.training.augment import augmented
from mrdf.training.batches import Feed
from mrdf.training.inference import write_drafts
from mrdf.training.onnx_export import export_graphs

PAPER = Schema(views={"cfp": 1, "ffa": 4}, classes=list("0123456789"))
CASES = 16

Pair = tuple[Callable[[], object], Callable[[], object]]
"""Ours, and the plain route."""


def predict_cpu(folder: Path) -> Pair:
    """One paper-size case from decoded images: the bundle's graphs, and eager fp32 PyTorch."""
    model = MRDF(ModelParams(), PAPER, 224).eval()
    export_graphs(model, 224, list(PAPER.views.values()), folder)
    graphs, rng = Graphs(folder), np.random.default_rng(0)
    views = [rng.integers(0, 256, (1, count, 224, 224, 3), np.uint8) for count in PAPER.views.values()]
    present = [np.ones((1, count), bool) for count in PAPER.views.values()]
    tensors = [[torch.from_numpy(each) for each in own] for own in (views, present)]
    return (
        lambda: graphs.fuse([graphs.encode(m, own, present[m]) for m, own in enumerate(views)], present),
        torch.inference_mode()(lambda: model(*tensors)),
    )


def _photographs(folder: Path, size: int) -> dict[str, Path]:
    for view in DISCS:
        draw_view(view, [], size, np.random.default_rng(0)).convert("RGB").save(folder / f"{view}.jpg", quality=92)
    return {view: folder / f"{view}.jpg" for view in DISCS}


def preprocess(folder: Path) -> Pair:
    """Five JPEGs of 2,500 px on one thread: ours with the retina crop, and Pillow's full decode and resize."""
    files = _photographs(folder, 2500).values()
    return (
        lambda: [prepare(path, "cfp", ImageParams()) for path in files],
        lambda: [Image.open(path).convert("RGB").resize((224, 224)) for path in files],
    )


def batches(folder: Path) -> Pair:
    """An augmented batch of 16 cases: from the store, and from 512 px files through Pillow."""
    store, files = ImageStore(folder, ImageParams()), _photographs(folder, 512)
    pictures = [Picture("", 0, "", "", view[:3], path=str(path), digest=view) for view, path in files.items()]
    store.add(pictures)
    keys: list[str | None] = [store.key(picture) for picture in pictures]
    feed = Feed([Case("", "", {"cfp": keys[:1], "ffa": keys[1:]}, [], [0], "", [], "")] * CASES, PAPER, store)
    flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    turn = transforms.RandomApply([transforms.RandomRotation(180, transforms.InterpolationMode.BILINEAR)])
    plain = transforms.Compose([transforms.Resize((224, 224)), *flips, turn, transforms.ToTensor()])
    return (
        lambda: [
            augmented(own, TrainParams().augment) for own in feed.batch(np.arange(CASES), torch.device("cpu")).views
        ],
        lambda: torch.stack([plain(Image.open(path).convert("RGB")) for path in [*files.values()] * CASES]),
    )


def draft_reports(_: Path) -> Pair:
    """16 reports of 10 sentences of 20 words: all at once, and a loop over cases, sentences and words."""
    decoder, visual = ReLSTM(768, 256, 755, 10, 0).eval(), torch.randn(CASES, 768)
    # Never stop early, so that both do the same work.
    decoder.stop.bias.data[:] = decoder.next_word.bias.data[:4] = -1e3

    @torch.inference_mode()
    def loop() -> Iterator[int]:
        for own in visual:
            for topic in decoder.plan(own[None], torch.zeros(0))[0][0]:
                word, state = torch.tensor([START]), [torch.zeros(1, 256)] * 2
                for _ in range(20):
                    logits, *state = decoder.step(topic[None], word, *state)
                    yield int(word := logits.argmax(1))

    return lambda: write_drafts(decoder, visual, np.zeros((CASES, 0)), Drafter(["word"] * 755, 20)), lambda: list(
        loop()
    )


BENCHMARKS = {each.__name__: each for each in (predict_cpu, preprocess, batches, draft_reports)}


def measure(name: str, repeats: int) -> dict[str, float]:
    times: tuple[list[float], list[float]] = ([], [])
    with TemporaryDirectory() as folder:
        pair = BENCHMARKS[name](Path(folder))
        for _ in range(repeats + 1):
            for work, own in zip(pair, times, strict=True):
                started = time.perf_counter()
                work()
                own.append(time.perf_counter() - started)
    # The first turn warms up.
    ours, plain = (statistics.median(own[1:]) for own in times)
    return {"seconds": ours, "plain_seconds": plain, "speedup": plain / ours}

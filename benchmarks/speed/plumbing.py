"""The paths around the network: decoding, batches and drafts."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

from mrdf.config.preparation_params import ImageParams
from mrdf.config.recipe import TrainParams
from mrdf.data.images.prepare import prepare
from mrdf.data.text.vocabulary import START
from mrdf.inference.word_drafts import Drafter
from mrdf.models.paper.relstm import ReLSTM
from mrdf.training.augment import augment
from mrdf.training.predicting import write_drafts
from speed.setting import Benchmark, Setting

CASES = 16


def preprocess(setting: Setting) -> Benchmark:
    """Five JPEGs of 2,500 px on one thread: ours with the retina crop, and Pillow's full decode and resize."""
    files = setting.photographs(2500).values()
    return Benchmark(
        1,
        {
            "ours": lambda: [prepare(path, "cfp", ImageParams()) for path in files],
            "plain": lambda: [Image.open(path).convert("RGB").resize((224, 224)) for path in files],
        },
    )


def batches(setting: Setting) -> Benchmark:
    """An augmented batch: from the store, and from 512 px files through Pillow."""
    loader, kinds = setting.loader(CASES), TrainParams().augment

    def ours() -> list[torch.Tensor]:
        return [augment(views["pixels"], kinds) for views in loader.batch(np.arange(CASES), torch.device("cpu")).views]

    return Benchmark(CASES, {"ours": ours, "plain": lambda: setting.plain_batch(CASES)})


def draft_reports(_: Setting) -> Benchmark:
    """16 reports of 10 sentences of 20 words: all at once, and a loop over cases, sentences and words."""
    decoder, visual = ReLSTM(768, 256, 755, 10, 0).eval(), torch.randn(CASES, 768)
    # Never stop early, so that both do the same work.
    decoder.stop.bias.data[:] = decoder.next_word.bias.data[:4] = -1e3

    @torch.inference_mode()
    def loop() -> Iterator[int]:
        for vector in visual:
            for topic in decoder.plan(vector[None], torch.zeros(0))[0][0]:
                word, state = torch.tensor([START]), [torch.zeros(1, 256)] * 2
                for _ in range(20):
                    logits, *state = decoder.step(topic[None], word, *state)
                    yield int(word := logits.argmax(1))

    def ours() -> list[str]:
        return write_drafts(decoder, visual, np.zeros((CASES, 0)), Drafter(["word"] * 755, 20))

    return Benchmark(CASES, {"ours": ours, "plain": lambda: list(loop())})

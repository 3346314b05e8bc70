"""Re-LSTM that is also given the diagnosis, so that its drafts follow it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.data.schema import Schema
from mrdf.models.paper.relstm import ReLSTM

GUIDANCE_SCALE = 4.0


class GuidedReLSTM(ReLSTM):
    def __init__(
        self, visual_width: int, width: int, words: int, max_sentences: int, dropout: float, classes: int
    ) -> None:
        super().__init__(visual_width + classes, width, words, max_sentences, dropout)

    def plan(self, visual: Tensor, labels: Tensor, sentences: int | None = None) -> tuple[Tensor, Tensor]:
        """`labels` [B, classes] are the true ones in training, and the model's own diagnoses when it drafts."""
        # At its own scale the visual vector saturates the topics, and all drafts come out alike.
        return super().plan(GUIDANCE_SCALE * torch.cat([F.normalize(visual, dim=1), labels], dim=1), labels, sentences)

    def word_inputs(self, topics: Tensor, previous: Tensor) -> Tensor:
        # Given once, the topic is forgotten by the end of an opening such as "Left eye:".
        return topics[:, None] + self.embedding(previous)


def create_decoder(params: ModelParams, schema: Schema, words: int, max_sentences: int, visual_width: int) -> ReLSTM:
    sizes = (visual_width, params.decoder_width, words, max_sentences, params.dropout)
    return GuidedReLSTM(*sizes, len(schema.diagnosis.classes)) if params.guided_decoder else ReLSTM(*sizes)

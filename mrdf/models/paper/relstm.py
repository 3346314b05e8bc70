"""The report decoder: a sentence LSTM, stop control and a word LSTM (paper 3.4.2, equations 12, 13)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.text.vocabulary import PAD, START
from mrdf.models.masking import flat_indices


def word_loss(logits: Tensor, words: Tensor) -> Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), words.flatten(), ignore_index=PAD, reduction="sum")


class ReLSTM(nn.Module):
    def __init__(self, visual_width: int, width: int, words: int, max_sentences: int, dropout: float) -> None:
        super().__init__()
        self.width, self.max_sentences = width, max_sentences
        self.sentence_lstm = nn.ModuleList([nn.LSTMCell(visual_width + width, width), nn.LSTMCell(width, width)])
        self.topic_from_state = nn.Linear(width, width)
        self.topic_from_image = nn.Linear(visual_width, width)
        self.stop = nn.Linear(width, 1)
        self.embedding = nn.Embedding(words, width)
        self.word_lstm = nn.LSTM(width, width, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.next_word = nn.Linear(width, words)

    def plan(self, visual: Tensor, labels: Tensor, sentences: int | None = None) -> tuple[Tensor, Tensor]:
        """[B, D] -> topics [B, S, width], and the logits [B, S] that sentence s is the last. `labels` are unused."""
        from_image = self.topic_from_image(visual)
        topic = torch.zeros_like(from_image)
        lower = upper = (topic, topic)
        topics, states = [], []
        for _ in range(sentences or self.max_sentences):
            lower = self.sentence_lstm[0](torch.cat([visual, topic], dim=1), lower)
            upper = self.sentence_lstm[1](lower[0], upper)
            topic = torch.tanh(self.topic_from_state(upper[0]) + from_image)
            topics.append(topic)
            states.append(upper[0])
        return torch.stack(topics, dim=1), self.stop(torch.stack(states, dim=1)).squeeze(2)

    def forward(self, topics: Tensor, words: Tensor) -> Tensor:
        """Teacher forcing: topics [N, width] and their sentences [N, T] -> logits [N, T, words]."""
        previous = F.pad(words[:, :-1], (1, 0), value=START)
        states, _ = self.word_lstm(self.word_inputs(topics, previous))
        return self.next_word(self.dropout(states))

    def losses(self, visual: Tensor, labels: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The stop and the word loss of `words` [B, S, T], summed. A case without a report adds nothing."""
        written = words[:, :, 0] != PAD
        is_last = (written & ~F.pad(written[:, 1:], (0, 1)))[written].to(visual.device, non_blocking=True)
        sentences, index = words[written].to(visual.device, non_blocking=True), flat_indices(written, visual.device)
        topics, stop_logits = (output.flatten(0, 1)[index] for output in self.plan(visual, labels, words.shape[1]))
        stop = F.binary_cross_entropy_with_logits(stop_logits.float(), is_last.float(), reduction="sum")
        return stop, word_loss(self(topics, sentences), sentences)

    def drafts(self, visual: Tensor, labels: Tensor, drafter: Any) -> list[str]:
        """`drafter` is inference's Drafter, which decodes PyTorch and ONNX alike."""

        def step(*arrays: np.ndarray) -> list[np.ndarray]:
            outputs = self.step(*(torch.from_numpy(array).to(visual.device) for array in arrays))
            return [output.cpu().numpy() for output in outputs]

        topics, stop_logits = (output.cpu().numpy() for output in self.plan(visual, labels))
        return drafter(topics, stop_logits, step)

    def step(self, topics: Tensor, previous: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        """One word of N sentences: -> logits [N, words] and the next hidden and cell states."""
        inputs = self.word_inputs(topics, previous[:, None])[:, 0]
        hidden, cell = torch.lstm_cell(inputs, (hidden, cell), *self.word_lstm.all_weights[0])
        return self.next_word(hidden), hidden, cell

    def word_inputs(self, topics: Tensor, previous: Tensor) -> Tensor:
        """The topic is a sentence's first input; after that, the word before."""
        return torch.where((previous == START)[:, :, None], topics[:, None], self.embedding(previous))

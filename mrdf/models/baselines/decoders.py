"""The other methods' report decoders. Each takes tokens [B, T, D], and has Re-LSTM's `losses` and `drafts`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.text.vocabulary import END, PAD, START, UNKNOWN, as_text
from mrdf.models.baselines.encoders import Kit
from mrdf.models.masking import MASKED
from mrdf.models.paper.relstm import ReLSTM, word_loss


class Hierarchical(ReLSTM):
    def __init__(self, kit: Kit, width: int) -> None:
        model = kit.recipe.model
        super().__init__(width, model.decoder_width, kit.words, kit.max_sentences, model.dropout)

    def plan(self, visual: Tensor, labels: Tensor, sentences: int | None = None) -> tuple[Tensor, Tensor]:
        return super().plan(visual.mean(1), labels, sentences)


class AdditiveAttention(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.keys, self.query, self.score = nn.Linear(width, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, 1)

    def forward(self, keys: Tensor, state: Tensor) -> Tensor:
        """`keys` are `self.keys` of the tokens, which a loop computes once. Returns scores [B, T, 1]."""
        return self.score(torch.tanh(keys + self.query(state)[:, None]))


class CoAtt(ReLSTM):
    """Attention over the image and over the predicted tags feeds the sentence LSTM."""

    def __init__(self, kit: Kit, width: int) -> None:
        hidden = kit.recipe.model.decoder_width
        super().__init__(hidden, hidden, kit.words, kit.max_sentences, kit.recipe.model.dropout)
        self.sentence_lstm = nn.ModuleList([nn.LSTMCell(hidden, hidden)])
        self.tags = nn.Parameter(torch.randn(len(kit.schema.diagnosis.classes), hidden))
        self.on_image, self.on_tags = AdditiveAttention(width, hidden), AdditiveAttention(hidden, hidden)
        self.join = nn.Linear(width + hidden, hidden)

    def plan(self, visual: Tensor, labels: Tensor, sentences: int | None = None) -> tuple[Tensor, Tensor]:
        image_keys, tag_keys, given = self.on_image.keys(visual), self.on_tags.keys(self.tags), labels[:, :, None]
        state = cell = visual.new_zeros(len(visual), self.width)
        topics, stops = [], []
        for _ in range(sentences or self.max_sentences):
            image = (self.on_image(image_keys, state).softmax(1) * visual).sum(1)
            tags = ((self.on_tags(tag_keys, state) + MASKED * (1 - given)).softmax(1) * given * self.tags).sum(1)
            context = self.join(torch.cat([image, tags], dim=1))
            state, cell = self.sentence_lstm[0](context, (state, cell))
            topics.append(torch.tanh(self.topic_from_state(state) + self.topic_from_image(context)))
            stops.append(self.stop(state))
        return torch.stack(topics, dim=1), torch.cat(stops, dim=1)


def run_together(words: Tensor) -> Tensor:
    """[B, S, T] -> [B, L]: each report as one sequence, closed by one END. All padding without a report."""
    reports = [report[(report != PAD) & (report != END)] for report in words]
    closed = [F.pad(report, (0, 1), value=END if len(report) else PAD) for report in reports]
    return nn.utils.rnn.pad_sequence(closed, batch_first=True, padding_value=PAD)


class Flat(nn.Module):
    """One LSTM writes the whole report. The image comes `first` (CNN-RNN), `always` (LRCN) or `attended`."""

    def __init__(self, kit: Kit, width: int, image: str) -> None:
        super().__init__()
        hidden, self.image = kit.recipe.model.decoder_width, image
        self.longest = kit.max_sentences * kit.recipe.reports.max_words
        self.project, self.embedding = nn.Linear(width, hidden), nn.Embedding(kit.words, hidden)
        self.lstm = nn.LSTMCell(hidden + {"first": 0, "always": hidden, "attended": width}[image], hidden)
        self.next_word = nn.Sequential(nn.Dropout(kit.recipe.model.dropout), nn.Linear(hidden, kit.words))
        if image == "attended":
            self.attention, self.gate = AdditiveAttention(width, hidden), nn.Linear(hidden, 1)

    def unroll(self, tokens: Tensor, given: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The words [B, L], given or else greedy; the states [B, L, hidden]; the attention [B, L, T]."""
        summary = self.project(tokens.mean(1))
        state = cell = summary.tanh() if self.image == "attended" else torch.zeros_like(summary)
        keys = self.attention.keys(tokens) if self.image == "attended" else tokens
        word, steps = torch.full((len(tokens),), START, device=tokens.device), []
        attention = tokens.new_zeros(*tokens.shape[:2], 1)
        for place in range(self.longest if given is None else given.shape[1]):
            inputs = [summary if self.image == "first" and not place else self.embedding(word)]
            if self.image == "attended":
                attention = self.attention(keys, state).softmax(1)
                inputs.append(self.gate(state).sigmoid() * (attention.mT @ tokens)[:, 0])
            elif self.image == "always":
                inputs.append(summary)
            state, cell = self.lstm(torch.cat(inputs, dim=1), (state, cell))
            word = self._greedy(state, word) if given is None else given[:, place]
            steps.append((word, state, attention[:, :, 0]))
            if given is None and (word == PAD).all():
                break
        words, states, attentions = (torch.stack(output, dim=1) for output in zip(*steps, strict=True))
        return words, states, attentions

    def _greedy(self, state: Tensor, previous: Tensor) -> Tensor:
        logits = self.next_word(state)
        logits[:, [PAD, START, UNKNOWN]] = -torch.inf
        return torch.where((previous == END) | (previous == PAD), PAD, logits.argmax(1))

    def losses(self, visual: Tensor, labels: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """In the stop loss's place, the penalty on tokens whose attention does not sum to 1."""
        given, states, attention = self.unroll(visual, run_together(words).to(visual.device))
        written = given != PAD
        penalty = ((1 - (attention * written[:, :, None]).sum(1)).square().mean(1) * written[:, 0]).sum()
        return penalty * (self.image == "attended"), word_loss(self.next_word(states), given)

    def drafts(self, visual: Tensor, labels: Tensor, drafter: Any) -> list[str]:
        reports = self.unroll(visual)[0].tolist()
        return [as_text([drafter.vocabulary[word] for word in report if word not in (PAD, END)]) for report in reports]


class TieNet(Flat):
    """Self-attention over the report gives a text vector and weights the image's pooling. Both classify."""

    ASPECTS = 5

    def __init__(self, kit: Kit, width: int) -> None:
        super().__init__(kit, width, "attended")
        hidden = kit.recipe.model.decoder_width
        self.salience = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, self.ASPECTS))
        self.vector_width = hidden + width

    def read(self, tokens: Tensor, words: Tensor | None) -> Tensor:
        """Without `words`, it reads the report that it writes itself."""
        text, states, attention = self.unroll(tokens, None if words is None else run_together(words).to(tokens.device))
        weights = (self.salience(states) + MASKED * (text == PAD)[:, :, None]).softmax(1) * (text != PAD)[:, :, None]
        on_image = (weights.amax(2, keepdim=True) * attention).sum(1, keepdim=True)
        return torch.cat([(weights.mT @ states).amax(1), (on_image @ tokens)[:, 0]], dim=1)

import numpy as np
import torch

from mrdf.data.text.segment import sentences_of
from mrdf.data.text.vocabulary import END, PAD, SPECIAL, UNKNOWN, build_vocabulary
from mrdf.inference.word_drafts import Drafter, most_agreed
from mrdf.models.paper.relstm import ReLSTM
from mrdf.training.predicting import write_drafts
from tests.models import literal

NO_LABELS = torch.zeros(0)
REPORTS = ["视盘边界清晰。黄斑区可见渗漏。建议复查。", "视盘边界模糊。", "Left eye: normal fundus. Right eye: drusen."]


def test_agrees_with_equations_12_to_16():
    decoder = literal.randomised(ReLSTM(6, 5, 9, max_sentences=4, dropout=0))
    visual, report = torch.randn(6).double(), [[4, 7, 5, END], [8, END]]
    zero = torch.zeros(5).double()
    topic, states, stop_loss, word_loss = zero, [(zero, zero)] * 2, 0, 0
    for number, sentence in enumerate(report, start=1):
        states[0] = literal.lstm_step(decoder.sentence_lstm[0].parameters(), torch.cat([visual, topic]), *states[0])
        states[1] = literal.lstm_step(decoder.sentence_lstm[1].parameters(), states[0][0], *states[1])
        hidden = states[1][0]
        topic = (
            literal.linear(decoder.topic_from_state, hidden) + literal.linear(decoder.topic_from_image, visual)
        ).tanh()
        ends = literal.linear(decoder.stop, hidden).sigmoid()[0]
        stop_loss -= (ends if number == len(report) else 1 - ends).log()
        given, state = topic, (zero, zero)
        for word in sentence:
            state = literal.lstm_step(decoder.word_lstm.parameters(), given, *state)
            word_loss -= literal.linear(decoder.next_word, state[0]).softmax(0)[word].log()
            given = decoder.embedding.weight[word]
    # The second case has no report, and must add nothing.
    words = torch.tensor([[report[0], [*report[1], PAD, PAD]], [[PAD] * 4] * 2])
    actual = decoder.losses(torch.stack([visual, -visual]), NO_LABELS, words)
    torch.testing.assert_close(torch.stack(actual), torch.stack([stop_loss, word_loss]).float())


def test_memorises_a_few_reports_and_stops_by_itself():
    torch.manual_seed(0)
    reports = [sentences_of(report, 20) for report in REPORTS]
    vocabulary = build_vocabulary([("", report) for report in reports], min_patients=1)
    words = torch.zeros(3, 3, 8, dtype=torch.long)
    for case, report in enumerate(reports):
        for place, sentence in enumerate(report):
            words[case, place, : len(sentence) + 1] = torch.tensor([*map(vocabulary.index, sentence), END])
    decoder, visual = ReLSTM(8, 32, len(vocabulary), max_sentences=10, dropout=0), torch.randn(3, 8)
    optimizer = torch.optim.Adam(decoder.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        sum(decoder.losses(visual, NO_LABELS, words)).backward()
        optimizer.step()
    assert write_drafts(decoder.eval(), visual, np.zeros((3, 0)), Drafter(vocabulary, 20)) == REPORTS
    assert (decoder.plan(visual, NO_LABELS)[1] > 0).int().argmax(1).tolist() == [2, 0, 1]
    assert [
        write_drafts(decoder, vector[None], np.zeros((1, 0)), Drafter(vocabulary, 20))[0] for vector in visual
    ] == REPORTS


def test_a_draft_never_shows_the_unknown_word_and_ends_at_the_limits():
    decoder = ReLSTM(4, 8, 5, max_sentences=3, dropout=0).eval()
    decoder.next_word.bias.data[[UNKNOWN, 4]] = torch.tensor([99.0, 50.0])
    decoder.stop.bias.data[:] = -np.inf
    assert write_drafts(decoder, torch.zeros(1, 4), np.zeros((1, 0)), Drafter([*SPECIAL, "word"], 3)) == [
        "word word word"
    ]


def test_the_draft_that_agrees_most_with_the_rest_is_kept():
    assert most_agreed([(9, 9, 9, 9), (4, 5, 6), (4, 5, 6, 7), (5, 6, 7)]) == (4, 5, 6, 7)
    assert most_agreed([(4, 5), (6, 7), (6, 7)]) == (6, 7)


def test_sampled_drafts_differ_from_greedy_ones_and_do_not_depend_on_the_batch():
    torch.manual_seed(0)
    decoder, visual, vocabulary = ReLSTM(4, 8, 9, 3, 0).eval(), torch.randn(5, 4), [*SPECIAL, *"abcde"]

    def drafts(cases, samples):
        return write_drafts(decoder, cases, np.zeros((len(cases), 0)), Drafter(vocabulary, 6, samples))

    assert drafts(visual, 8) == [drafts(vector[None], 8)[0] for vector in visual] != drafts(visual, 0)
    assert "<" not in "".join(drafts(visual, 8))

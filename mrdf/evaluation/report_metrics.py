"""BLEU, METEOR, ROUGE-L and CIDEr through pycocoevalcap, on our own tokens."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from mrdf.data.text import scoring_words
from mrdf.terminal import say

REPORT_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")

Corpus = dict[int, list[str]]


class _Meteor(Meteor):
    """The library's own clean-up waits for ever after an error, so `ReportScorer` does it."""

    def __del__(self) -> None:
        pass


class ReportScorer:
    """A context, because METEOR's Java process takes seconds to start and is worth keeping."""

    def __init__(self) -> None:
        self._meteor: _Meteor | None = None
        self._started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._meteor:
            self._meteor.meteor_p.kill()
            with suppress(OSError):
                self._meteor.meteor_p.communicate()
            self._meteor = None

    def score(self, references: Sequence[str], drafts: Sequence[str]) -> dict[str, float | None]:
        """Pairs whose reference has no words are left out. METEOR is None where Java does not run."""
        pairs = [(_line(reference), _line(draft)) for reference, draft in zip(references, drafts, strict=True)]
        pairs = [pair for pair in pairs if pair[0]]
        if not pairs:
            return dict.fromkeys(REPORT_METRICS)
        wanted, given = ({i: [pair[side]] for i, pair in enumerate(pairs)} for side in (0, 1))
        scores = [
            *Bleu(4).compute_score(wanted, given, verbose=0)[0],
            self._meteor_score(wanted, given),
            Rouge().compute_score(wanted, given)[0],
            Cider().compute_score(wanted, given)[0],
        ]
        return {
            name: None if score is None else round(float(score), 6)
            for name, score in zip(REPORT_METRICS, scores, strict=True)
        }

    def _meteor_score(self, wanted: Corpus, given: Corpus) -> float | None:
        try:
            if not self._started:
                self._started = True
                self._meteor = _Meteor()
            return self._meteor.compute_score(wanted, given)[0] if self._meteor else None
        except (OSError, ValueError):
            say("METEOR is unavailable: it needs a working `java` on the PATH, and 2 GB of memory.")
            self.__exit__()
            return None


def _line(report: str) -> str:
    # Bars separate the fields of METEOR's protocol.
    return " ".join(scoring_words(report.replace("|", " ")))

"""BLEU, METEOR, ROUGE-L and CIDEr through pycocoevalcap, on our own tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from mrdf.core.terminal import say
from mrdf.data.text.clauses import without_note
from mrdf.data.text.segment import scoring_words
from mrdf.evaluation.metrics import Metrics

REPORT_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")


class _Meteor(Meteor):
    """The library's own clean-up waits for ever after an error, so `ReportScorer` does it."""

    def __del__(self) -> None:
        pass


class ReportScorer:
    """A context, because METEOR's Java process takes seconds to start and is worth keeping."""

    def __init__(self, meteor: bool = True) -> None:
        """Java loads its tables on another core meanwhile."""
        self._meteor: _Meteor | None = None
        with self._java():
            self._meteor = _Meteor() if meteor else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._meteor:
            self._meteor.meteor_p.kill()
            with suppress(OSError):
                self._meteor.meteor_p.communicate()
            self._meteor = None

    def score(self, references: Sequence[str], drafts: Sequence[str]) -> tuple[Metrics, np.ndarray]:
        """The metrics, and each pair's ROUGE-L. A pair whose reference has no words is left out, and has NaN.

        METEOR is None where Java does not run.
        """
        pairs = [(_line(reference), _line(draft)) for reference, draft in zip(references, drafts, strict=True)]
        rows = [row for row, pair in enumerate(pairs) if pair[0]]
        pairs, rouge_by_pair = [pairs[row] for row in rows], np.full(len(pairs), np.nan)
        if not pairs:
            return dict.fromkeys(REPORT_METRICS), rouge_by_pair
        wanted, given = ({i: [pair[side]] for i, pair in enumerate(pairs)} for side in (0, 1))
        bleu = Bleu(4).compute_score(wanted, given, verbose=0)[0]
        rouge, rouge_by_pair[rows] = Rouge().compute_score(wanted, given)
        cider = Cider().compute_score(wanted, given)[0]
        meteor = None
        with self._java():
            meteor = self._meteor.compute_score(wanted, given)[0] if self._meteor else None
        return {
            name: None if score is None else round(float(score), 6)
            for name, score in zip(REPORT_METRICS, [*bleu, meteor, rouge, cider], strict=True)
        }, rouge_by_pair

    @contextmanager
    def _java(self) -> Iterator[None]:
        try:
            yield
        except OSError, ValueError:
            say("METEOR is unavailable: it needs a working `java` on the PATH, and 2 GB of memory.")
            self.__exit__()


def _line(report: str) -> str:
    # Bars separate the fields of METEOR's protocol.
    return " ".join(scoring_words(without_note(report).replace("|", " ")))

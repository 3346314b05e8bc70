"""BLEU, METEOR, ROUGE-L and CIDEr through pycocoevalcap, on our own tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from mrdf.core.terminal import say
from mrdf.data.text.segment import scoring_words

REPORT_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")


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
        if not self._started:
            self._started = True
            # First, so that Java loads its tables on another core while the other metrics are worked out.
            with self._java():
                self._meteor = _Meteor()
        pairs = [(_line(reference), _line(draft)) for reference, draft in zip(references, drafts, strict=True)]
        pairs = [pair for pair in pairs if pair[0]]
        if not pairs:
            return dict.fromkeys(REPORT_METRICS)
        wanted, given = ({i: [pair[side]] for i, pair in enumerate(pairs)} for side in (0, 1))
        bleu = Bleu(4).compute_score(wanted, given, verbose=0)[0]
        rouge, cider = (scorer.compute_score(wanted, given)[0] for scorer in (Rouge(), Cider()))
        meteor = None
        with self._java():
            meteor = self._meteor.compute_score(wanted, given)[0] if self._meteor else None
        return {
            name: None if score is None else round(float(score), 6)
            for name, score in zip(REPORT_METRICS, [*bleu, meteor, rouge, cider], strict=True)
        }

    @contextmanager
    def _java(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            say("METEOR is unavailable: it needs a working `java` on the PATH, and 2 GB of memory.")
            self.__exit__()


def _line(report: str) -> str:
    # Bars separate the fields of METEOR's protocol.
    return " ".join(scoring_words(report.replace("|", " ")))

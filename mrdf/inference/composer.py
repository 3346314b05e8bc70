"""The composer: a draft as the chain of doctors' clauses that is expected to share most with this case's report.

Sets of clauses and of classes are the bits of an integer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from mrdf.data.text.clauses import grams, is_chinese, tokens_of
from mrdf.inference.reader import OTHER_EYE, Source
from mrdf.inference.term_regression import TermRegression

BEAM = 32
# The decisions' share in what the regression is told of the labels. The calibrated probabilities have the rest.
DECISIONS_SHARE = 0.5


def bits(flags: ArrayLike) -> int:
    return int.from_bytes(np.packbits(np.asarray(flags, bool), bitorder="little").tobytes(), "little")


def members(bitset: int) -> Iterator[int]:
    while bitset:
        yield (lowest := bitset & -bitset).bit_length() - 1
        bitset ^= lowest


class Phrase(BaseModel):
    """A clause, and where it may stand."""

    pieces: list[str]
    """One, if doctors wrote it whole. A generated clause has several, each of which enough patients' reports have."""
    section: str
    eye: str
    pause: str
    stop: str
    """The mark with which it ends a sentence. It is empty if it never has."""
    needs: list[Source]
    states: int
    """The classes that a case must have."""
    denies: int
    """The classes that it must not have."""
    continued_by: int
    """The clauses that may come next in its sentence."""
    followed_by: int
    """The clauses that may open the next sentence."""
    precedes: int
    """The clauses that may stand anywhere after it."""

    @cached_property
    def text(self) -> str:
        return "".join(self.pieces)


class _Chain(NamedTuple):
    numbers: tuple[int, ...]
    allowed: int
    covered: int
    """Whether it starts as reports do; the sources that it has spoken of; and the classes that it has stated."""
    hits: float
    size: int


class Composer(BaseModel):
    phrases: list[Phrase]
    openers: int
    """The clauses that can open a draft."""
    firsts: int
    lasts: int
    """Those that have opened, and closed, a report or a section of one."""
    stated: int
    """The classes that reports name in so many words, and that a draft must therefore name."""
    terms: list[str]
    regression: TermRegression

    def candidates(
        self,
        probabilities: np.ndarray,
        decisions: np.ndarray,
        image_scores: np.ndarray,
        present: np.ndarray,
        expected: Sequence[Source],
        eye: str = "",
    ) -> Iterator[str]:
        """Drafts that keep to the decisions and the present views: those that leave out least, and then by their
        expected F1 in terms. `expected` are the sources that a draft should speak of.
        """
        labels = probabilities + DECISIONS_SHARE * (decisions - probabilities)
        chances, report_size = self.regression.terms(labels, image_scores, present)
        decided, coverage = bits(decisions), {}
        for number, phrase in enumerate(self.phrases):
            if (
                not phrase.states & ~decided
                and not phrase.denies & decided
                and phrase.eye != OTHER_EYE.get(eye)
                and all(present[list(source)].any() for source in phrase.needs)
            ):
                spoken = sum(1 << k for k, source in enumerate(expected) if source in phrase.needs)
                coverage[number] = ((phrase.states & self.stated) << len(expected) | spoken) << 1

        def overlap(chain: _Chain) -> float:
            return chain.hits / (chain.size + report_size)

        def merit(chain: _Chain) -> tuple[int, int, float]:
            whole = (chain.covered & 1) + (self.lasts >> chain.numbers[-1] & 1)
            return (chain.covered >> 1).bit_count(), whole, overlap(chain)

        beam, finished = [_Chain((), sum(1 << number for number in coverage), 0, 0, 0)], []
        while beam:
            # Kept apart by what they cover, or the chains that state a doubtful diagnosis would all be dropped.
            longer: dict[int, list[_Chain]] = defaultdict(list)
            for chain in beam:
                last = self.phrases[chain.numbers[-1]] if chain.numbers else None
                for number in members(chain.allowed & (last.continued_by | last.followed_by if last else self.openers)):
                    columns, size = self._added_terms((*chain.numbers[-1:], number))
                    covered = (chain.covered if last else self.firsts >> number & 1) | coverage[number]
                    longer[covered].append(
                        _Chain(
                            (*chain.numbers, number),
                            chain.allowed & self.phrases[number].precedes,
                            covered,
                            chain.hits + chances[columns].sum(),
                            chain.size + size,
                        )
                    )
            beam = [chain for chains in longer.values() for chain in sorted(chains, key=overlap)[-BEAM:]]
            finished += [chain for chain in beam if self.phrases[chain.numbers[-1]].stop]
        finished.sort(key=merit, reverse=True)
        return (self._text(chain.numbers) for chain in finished)

    def _added_terms(self, numbers: tuple[int, ...]) -> tuple[np.ndarray, int]:
        """The known terms that the last clause adds after the one before it, and how many it adds in all."""
        if numbers not in self._links:
            before, phrase = self.phrases[numbers[0]], self.phrases[numbers[-1]]
            tail = tokens_of(before.text) if len(numbers) > 1 and before.section == phrase.section else []
            added = [f"{phrase.section}/{gram}" for gram in grams(tail + tokens_of(phrase.text), len(tail))]
            known = [self._columns[term] for term in added if term in self._columns]
            self._links[numbers] = np.array(known, int), len(added)
        return self._links[numbers]

    def _text(self, numbers: Sequence[int]) -> str:
        text, opening = "", True
        for number, following in zip(numbers, [*numbers[1:], None], strict=True):
            phrase = self.phrases[number]
            goes_on = following is not None and bool(phrase.continued_by >> following & 1)
            mark = phrase.pause if goes_on else phrase.stop
            text += phrase.text[0].upper() + phrase.text[1:] if opening else phrase.text
            text += mark if is_chinese(phrase.text) or not mark.isascii() else f"{mark} "
            opening = not goes_on
        return text.strip()

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    @cached_property
    def _links(self) -> dict[tuple[int, ...], tuple[np.ndarray, int]]:
        return {}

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
from mrdf.inference.reader import Source, fits_eye
from mrdf.inference.term_regression import TermRegression

BEAM, MAX_CHAINS, SHORTLIST = 32, 256, 60
# A finding that is left out is worse than a word too many.
RECALL_WEIGHT = 2
# A draft is an alternative to the best only if it is expected to be nearly as good.
NEARLY_AS_GOOD = 0.8


def bits(flags: ArrayLike) -> int:
    return int.from_bytes(np.packbits(np.asarray(flags, bool), bitorder="little").tobytes(), "little")


def members(bitset: int) -> Iterator[int]:
    while bitset:
        yield (lowest := bitset & -bitset).bit_length() - 1
        bitset ^= lowest


class Phrase(BaseModel):
    """A clause, and where it may stand."""

    text: str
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
    ) -> Iterator[tuple[str, list[int]]]:
        """Of the drafts that keep to the decisions and the present views, those that leave out least, by their
        expected F-score in terms. `expected` are the sources that a draft should speak of.

        Each comes with the classes that it ought to name and does not.
        """
        chances, report_size = self.regression.terms(probabilities, image_scores, present)
        decided, coverage = bits(decisions), {}
        for number, phrase in enumerate(self.phrases):
            if (
                not phrase.states & ~decided
                and not phrase.denies & decided
                and fits_eye(phrase.eye, eye)
                and all(present[list(source)].any() for source in phrase.needs)
            ):
                spoken = sum(1 << k for k, source in enumerate(expected) if source in phrase.needs)
                coverage[number] = ((phrase.states & self.stated) << len(expected) | spoken) << 1

        def overlap(chain: _Chain) -> float:
            return chain.hits / (chain.size + RECALL_WEIGHT * report_size)

        def merit(chain: _Chain) -> tuple[int, int, float]:
            whole = (chain.covered & 1) + (self.lasts >> chain.numbers[-1] & 1)
            return (chain.covered >> 1).bit_count(), whole, overlap(chain)

        beam, finished = [_Chain((), self._shortlist(coverage, chances), 0, 0, 0)], []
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
            kept = sorted(longer, key=int.bit_count)[-MAX_CHAINS:]
            beam = [
                chain
                for covered in kept
                for chain in sorted(longer[covered], key=overlap)[-min(BEAM, MAX_CHAINS // len(kept)) :]
            ]
            finished += [chain for chain in beam if self.phrases[chain.numbers[-1]].stop]
        finished.sort(key=merit, reverse=True)
        for chain in finished:
            if merit(chain)[0] == merit(finished[0])[0] and overlap(chain) >= NEARLY_AS_GOOD * overlap(finished[0]):
                unnamed = decided & self.stated & ~(chain.covered >> 1 + len(expected))
                yield self._text(chain.numbers), list(members(unnamed))

    def _shortlist(self, coverage: dict[int, int], chances: np.ndarray) -> int:
        """The likeliest clauses among those that cover the same, which bounds the search."""
        groups = defaultdict(list)
        for number, covered in coverage.items():
            columns, size = self._added_terms((number,))
            groups[covered].append((chances[columns].sum() / size, number))
        return sum(1 << number for group in groups.values() for _, number in sorted(group)[-SHORTLIST:])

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

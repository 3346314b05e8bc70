"""New clauses from the runs of words that enough patients' reports share, for doctors who seldom repeat themselves."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from mrdf.data.text.clauses import Clause, is_chinese
from mrdf.data.text.segment import HAN
from mrdf.training.reports.corpus import Corpus

# In words, or Chinese characters. The start and the end of a clause count as one each.
RUN, CHINESE_RUN = 3, 5
MAX_GENERATED, MAX_STEPS, MAX_WORDS = 6000, 100_000, 30
END = ""

_WORD = re.compile(rf"\s*(?:[{HAN}]|[^\s{HAN}]+)")

Words = tuple[str, ...]
"""Each with the space before it. The first stands for the clause's start, and names its section."""


def generate_clauses(corpus: Corpus) -> Iterator[Clause]:
    """The likeliest first. Any two words of one have stood in that order in some clause that a doctor wrote, which
    rules out most that are no language, such as "the edge of the disc are blurred".
    """
    length = CHINESE_RUN if is_chinese("".join(list(corpus.wordings)[:1])) else RUN
    runs = [[run for clause in report for run in _runs(_words(clause), length)] for report in corpus.reports]
    counts, following = Counter(run for report in runs for run in report), defaultdict(list)
    for run in corpus.shared(map(set, runs)):
        following[run[:-1]].append(run)
    starts = {_words(clause)[0]: clause for report in corpus.reports for clause in report}
    attested = {pair for report in corpus.reports for clause in report for pair in combinations(_words(clause), 2)}
    queue: list[tuple[float, tuple[str, ...]]] = [(0.0, (start,)) for start in sorted(starts)]
    found = 0
    for _ in range(MAX_STEPS):
        if not queue or found == MAX_GENERATED:
            return
        cost, words = heapq.heappop(queue)
        if words[-1] == END:
            like, text, found = starts[words[0]], words[1:-1], found + 1
            yield Clause("".join(text), "", like.eye, like.heading, like.opens)
            continue
        options, used = following[words[1 - length :]], set(pairwise(words))
        total = sum(counts[run] for run in options)
        for run in options if len(words) <= MAX_WORDS else ():
            if run[-2:] not in used and all((word, run[-1]) in attested for word in words[1:]):
                heapq.heappush(queue, (cost - math.log(counts[run] / total), (*words, run[-1])))


def _words(clause: Clause) -> Words:
    return f"{clause.section}/{clause.opens}", *_WORD.findall(clause.text), END


def _runs(words: Sequence[str], length: int) -> Iterator[Words]:
    return (tuple(words[max(0, end - length) : end]) for end in range(2, len(words) + 1))

"""Learning which words go with which modality, eye or view.

There are three kinds of evidence. Reports lack the words when the view is missing; or the view's image predicts the
clauses around them better than the other images do, which also works where every case is complete; or they are the
modality's name.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mrdf.data.text.clauses import terms_of, tokens_of
from mrdf.inference.reader import Source, modality_slots
from mrdf.inference.term_regression import view_features
from mrdf.training.reports.corpus import MAX_TERMS, Corpus, incidence
from mrdf.training.reports.regression import feature_scale, fit_term_ridge

# In standard errors. Thousands of cues are tried.
SIGNIFICANT = 3.5
# So many reports would have had a cue by chance, and it takes this share of them to show that it needs no view.
MIN_EXPECTED, SLIPS = 8, 0.1
# For the evidence from images, which takes time by the cube of the cases.
MIN_CASES, MAX_CASES = 10, 1000


def find_markers(corpus: Corpus) -> dict[str, Source]:
    if corpus.present.shape[1] == 1:
        return {}
    evidence, modalities = _Evidence(corpus), modality_slots(corpus.schema)
    by_modality = evidence.choose(list(modalities.values()))
    if len(modalities) > 1:
        names = {" ".join(tokens_of(name)): slots for name, slots in modalities.items()}
        by_modality |= {cue: slots for cue, slots in names.items() if cue in evidence.cues}
    by_slot = defaultdict[str, Source](tuple)
    for slots in modalities.values():
        for cue, slot in evidence.choose([(slot,) for slot in slots]).items():
            by_slot[cue] += slot
    markers = by_modality | by_slot
    for cue in by_modality.keys() & by_slot.keys():
        # An eye has a view in each modality, whichever of them tells more about it.
        if cue not in ("@left", "@right"):
            markers[cue] = tuple(slot for slot in by_slot[cue] if slot in by_modality[cue]) or by_modality[cue]
    return dict(sorted(markers.items()))


def written_without(has: np.ndarray, there: np.ndarray) -> np.ndarray:
    """[cases, items] and [cases] -> [items]: whether doctors also write it when the view is not there."""
    seen = has[~there].sum(0)
    return (seen >= 3) & (seen > SLIPS * has[there].sum(0) / max(there.sum(), 1) * (~there).sum())


class _Evidence:
    def __init__(self, corpus: Corpus) -> None:
        cues = {key: wordings[0].cues for key, wordings in corpus.wordings.items()}
        by_case = [set().union(*(cues[clause.key] for clause in report)) for report in corpus.reports]
        self.corpus, self.cues = corpus, corpus.shared(by_case, MAX_TERMS)
        self.has_cue = incidence(by_case, self.cues)
        common = sorted(cues, key=lambda key: -len(corpus.wordings[key]))[:MAX_TERMS]
        terms = incidence((terms_of(corpus.wordings[key][:1]) for key in common), corpus.terms)
        together = terms.T @ incidence((cues[key] for key in common), self.cues)
        self.implies = (together >= 0.9 * terms.sum(0).clip(min=1)[:, None]).astype(np.float32)
        """[terms, cues]: the term stands only in clauses that have the cue."""

    def choose(self, sources: Sequence[Source]) -> dict[str, Source]:
        """The cues that go with just one of these."""
        if len(sources) == 1:
            return {}
        there = np.stack([self.corpus.present[:, source].any(1) for source in sources], axis=1)
        rows = there.any(1)
        has, by_mask, freed = self.has_cue[rows], [], []
        for mask in there[rows].T:
            expected = has[mask].sum(0) / max(mask.sum(), 1) * (~mask).sum()
            by_mask.append((expected >= MIN_EXPECTED) & (has[~mask].sum(0) <= SLIPS / 2 * expected))
            freed.append(written_without(has, mask))
        chosen = np.where(np.any(by_mask, axis=0), by_mask, self._by_images(sources, there) & ~np.array(freed))
        return {self.cues[cue]: sources[int(chosen[:, cue].argmax())] for cue in np.flatnonzero(chosen.sum(0) == 1)}

    def _by_images(self, sources: Sequence[Source], there: np.ndarray) -> np.ndarray:
        """[sources, cues]: the source predicts the cue's terms best, and no other clearly wins many of them."""
        there = there & (np.arange(len(there)) % -(-len(there) // MAX_CASES) == 0)[:, None]
        gains = [self._gains(source, mask) for source, mask in zip(sources, there.T, strict=True)]
        wins_cue, wins_term = [], []
        for number, gain in enumerate(gains):
            # Against no image at all, and against each other source.
            leads = [(gain - other * (k != number))[there[:, number] & there[:, k]] for k, other in enumerate(gains)]
            wins_cue.append(np.all([_significant(lead @ self.implies) for lead in leads], axis=0))
            wins_term.append(np.all([_significant(lead) for lead in leads], axis=0))
        won = np.array(wins_term) @ self.implies
        return np.array(wins_cue) & (won.sum(0) - won <= SLIPS * won)

    def _gains(self, source: Source, there: np.ndarray) -> np.ndarray:
        """[cases, terms]: the squared error that this source's image saves on a case that the fit has not seen."""
        gains = np.zeros_like(self.corpus.has_term)
        if there.sum() >= MIN_CASES:
            features = view_features(self.corpus.descriptions, self.corpus.present, source)[there]
            terms, intercept = self.corpus.has_term[there], np.ones((len(features), 1))
            ridge = fit_term_ridge(features / feature_scale(features), terms, intercept, self.corpus.patients[there])
            terms, predicted = terms - terms.mean(0), (ridge.plain_errors - ridge.errors) @ ridge.components
            gains[there] = terms**2 - (terms - predicted) ** 2
        return gains


def _significant(leads: np.ndarray) -> np.ndarray:
    if len(leads) < MIN_CASES:
        return np.zeros(leads.shape[1], bool)
    return leads.mean(0) > SIGNIFICANT * leads.std(0) / np.sqrt(len(leads)) + 1e-6

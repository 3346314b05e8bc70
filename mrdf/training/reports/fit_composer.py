"""Fitting the composer: what each clause needs and says, which may follow which, and when each is written."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.stats import binom

from mrdf.data.text.clauses import Clause, is_chinese, terms_of
from mrdf.inference.composer import Composer, Phrase, bits
from mrdf.inference.reader import OTHER_EYE, Reader, Source, modality_slots, narrowed
from mrdf.training.reports.corpus import Corpus, incidence
from mrdf.training.reports.grammar import Grammar
from mrdf.training.reports.inventory import Inventory
from mrdf.training.reports.regression import fit_regression
from mrdf.training.reports.sources import SLIPS, written_without

# A clause is not for a single-label class that uses it less than this often, beside the class that uses it most.
RARELY = 0.3
# A draft must name a class if this share of its reports do.
NAMED_SHARE = 0.6


def fit_composer(corpus: Corpus, inventory: Inventory, reader: Reader) -> Composer:
    states, denies = _label_rules(corpus, inventory.has_clause, certain=False)
    # A rare clause is also judged by its commoner terms.
    terms = incidence((terms_of([clause]) for clause in inventory.clauses), corpus.terms)
    denies |= terms @ _label_rules(corpus, corpus.has_term, certain=True)[1] > 0
    # So one doctor's "considered moderate" for mild cases is outvoted by the others' "suggesting moderate".
    denies |= _label_rules(corpus, inventory.has_paraphrase(), certain=False)[1]
    both_eyes = np.mean([{clause.eye for clause in report} >= set(OTHER_EYE) for report in corpus.reports]) > 0.5
    needs = [
        _needs(corpus, reader, clause, has, bool(both_eyes))
        for clause, has in zip(inventory.clauses, inventory.has_clause.T, strict=True)
    ]
    grammar, phrases = Grammar(inventory, states, needs), []
    for number, clause in enumerate(inventory.clauses):
        comma, stop = "，。" if is_chinese(clause.text) else ",."
        wordings = corpus.wordings.get(clause.key, [])
        # Within a sentence, capitals are the word's own.
        inner = [each for each in wordings if not each.opens] or wordings
        phrases.append(
            Phrase(
                text=_commonest(each.text for each in inner) or clause.text,
                section=clause.section,
                eye=clause.eye,
                pause=_commonest(each.mark for each in wordings if not each.closes) or comma,
                stop=stop if grammar.closes[number] else "",
                needs=needs[number],
                states=bits(states[number]),
                denies=bits(denies[number]),
                continued_by=bits(grammar.continues[number]),
                followed_by=bits(grammar.follows[number]),
                precedes=bits(grammar.precedes[number]),
            )
        )
    return Composer(
        phrases=phrases,
        openers=bits(grammar.openers),
        firsts=bits(grammar.first),
        lasts=bits(grammar.last),
        stated=bits(((inventory.has_clause @ states > 0) & corpus.truth).sum(0) >= NAMED_SHARE * corpus.truth.sum(0)),
        terms=corpus.terms,
        regression=fit_regression(corpus, _regressed_sources(corpus, reader)),
    )


def _commonest(texts: Iterable[str]) -> str:
    return "".join(text for text, _ in Counter(texts).most_common(1))


def _label_rules(corpus: Corpus, has: np.ndarray, certain: bool) -> tuple[np.ndarray, np.ndarray]:
    """[cases, items] -> [items, classes] twice: it is written only for the class; and it is not written for it.

    Unless `certain`, a single-label diagnosis gets only what it is known to get, however few the reports.
    """
    others = corpus.known & ~corpus.truth
    within, outside = has.T @ corpus.truth, has.T @ others
    written, prior = within + outside, corpus.truth.sum(0) / corpus.known.sum(0).clip(min=1)
    rate, other_rate = within / corpus.truth.sum(0).clip(min=1), outside / others.sum(0).clip(min=1)
    states = (outside <= SLIPS * written) & (other_rate <= SLIPS * rate) & (binom.sf(within - 1, written, prior) < 0.05)
    denies = (rate <= SLIPS * other_rate) & (binom.cdf(within, written, prior) < 0.001)
    if not certain and not corpus.schema.diagnosis.multi_label:
        first = slice(len(corpus.schema.diagnosis.classes))
        denies[:, first] = rate[:, first] < RARELY * rate[:, first].max(1, keepdims=True)
    return states, denies


def _needs(corpus: Corpus, reader: Reader, clause: Clause, has: np.ndarray, both_eyes: bool) -> list[Source]:
    """A clause of unknown source needs all that it might speak of, unless doctors have written it without."""
    modalities, sources = set(modality_slots(corpus.schema).values()), reader.sources_of(clause)
    if not any(set(source) <= set(slots) for source in sources for slots in modalities):
        sources = narrowed(sources | modalities)
    if both_eyes and clause.eye and f"@{clause.eye}" not in reader.markers:
        sources |= {(slot,) for source in sources for slot in source}
    return sorted(source for source in sources if not written_without(has, corpus.present[:, source].any(1)))


def _regressed_sources(corpus: Corpus, reader: Reader) -> list[Source]:
    """A modality's views one by one if the reports tell them apart, and else pooled."""
    sources: list[Source] = []
    for slots in modality_slots(corpus.schema).values():
        apart = any(0 < len(set(slots) & set(source)) < len(slots) for source in reader.markers.values())
        sources += [(slot,) for slot in slots] if apart else [slots]
    return sources

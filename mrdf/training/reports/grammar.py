"""How clauses go together: which open and close sentences, and which may follow which."""

from itertools import combinations, groupby, pairwise

import numpy as np

from mrdf.data.text.clauses import Clause, eye_named
from mrdf.inference.reader import Source
from mrdf.training.reports.inventory import ALIKE, Inventory

# A word that no more of its sections repeat than this may name a topic. Clauses that never met must not share one.
MAX_REPEATED = 0.4


class Grammar:
    """Each attribute is [clauses] or [clauses, clauses]. `states` is [clauses, classes], and `needs` each clause's."""

    def __init__(self, inventory: Inventory, states: np.ndarray, needs: list[list[Source]]) -> None:
        self.clauses, count = inventory.clauses, len(inventory.clauses)
        self.opens, self.joins, self.closes, self.first, self.last = np.zeros((5, count), bool)
        self.continues, self.precedes = np.zeros((2, count, count), bool)
        self._places = np.zeros((count, 2))
        for report in inventory.corpus.reports:
            self._observe(report, inventory.stand_ins)
        sections = np.array([clause.section for clause in self.clauses])
        same, heading = sections[:, None] == sections, np.array([clause.is_heading for clause in self.clauses], bool)
        after = {clause.section: clause for clause in self.clauses}
        entered = {name: self._may_enter(clause.eye, clause.heading) for name, clause in after.items()}
        may_enter = np.array([entered[name] for name in sections], bool).reshape(count, count)
        self.closes &= ~heading
        for number, clause in enumerate(self.clauses):
            # A stand-in keeps its own capitals, so it cannot move from the start of a sentence into one.
            wordings = inventory.corpus.wordings.get(clause.key, [clause])
            self.joins[number] &= not all(each.opens and each.text[0].isupper() for each in wordings)
        self._extend_by_analogy(inventory)
        self.openers = self.opens & self._may_enter("", "")
        self.follows = self.closes[:, None] & self.opens & may_enter
        self.continues = may_enter & (self.continues & self.joins | heading[:, None] & same & self.opens & ~heading)
        self.precedes |= ~self.precedes.T & self._independent(states, needs, sections)
        self.precedes &= ~inventory.rivals() & ~inventory.share_any(inventory.main_topics) & ~np.eye(count, dtype=bool)

    def _observe(self, report: list[Clause], stand_ins: dict[str, int]) -> None:
        known = [(stand_ins[clause.key], place) for place, clause in enumerate(report) if clause.key in stand_ins]
        for number, place in known:
            (self.opens if report[place].opens else self.joins)[number] = True
            self.closes[number] |= report[place].closes
            self._places[number] += place / len(report), 1
        for (first, start), (second, end) in pairwise(known):
            self.continues[first, second] |= not any(clause.closes for clause in report[start:end])
        for (first, _), (second, _) in combinations(known, 2):
            self.precedes[first, second] = True
        for _, members in groupby(report, lambda clause: clause.section):
            section = list(members)
            for flags, clause in ((self.first, section[0]), (self.last, section[-1])):
                if clause.key in stand_ins:
                    flags[stand_ins[clause.key]] = True

    def _extend_by_analogy(self, inventory: Inventory) -> None:
        """Two clauses that never met may, if each has stood so with one like the other and their topics differ."""
        alike = (inventory.similarities >= ALIKE).astype(np.float32)
        differ = ~inventory.share_any(inventory.corpus.said_once(MAX_REPEATED))
        self.precedes |= ((self.precedes @ alike > 0) | (alike @ self.precedes > 0)) & differ
        self.continues |= (self.continues @ alike > 0) & (alike @ self.continues > 0) & differ
        # "Edges blurred" must not follow a clause that has just said so.
        words = [clause.words for clause in self.clauses]
        self.continues &= np.array([[not second <= first for second in words] for first in words], bool).reshape(
            alike.shape
        )

    def _may_enter(self, eye: str, heading: str) -> np.ndarray:
        """After a clause of this eye and heading: another section is entered only by the clause that names it."""
        return np.array(
            [
                (clause.eye == eye or bool(eye_named(clause.text)))
                and (clause.is_heading or clause.heading == (heading if clause.eye == eye else ""))
                for clause in self.clauses
            ],
            bool,
        )

    def _independent(self, states: np.ndarray, needs: list[list[Source]], sections: np.ndarray) -> np.ndarray:
        """Pairs in their usual order that need not have met: they speak of different eyes, views or diagnoses."""
        slots = np.zeros((len(needs), 1 + max((max(source) for each in needs for source in each), default=0)), bool)
        for row, sources in zip(slots, needs, strict=True):
            for source in sources:
                row[list(source)] |= not any(set(other) < set(source) for other in sources)
        eyes, same = np.array([clause.eye for clause in self.clauses]), sections[:, None] == sections
        place = self._places[:, 0] / self._places[:, 1].clip(min=1)
        section_place = same @ self._places[:, 0] / (same @ self._places[:, 1]).clip(min=1)
        earlier = np.where(same, place[:, None] < place, section_place[:, None] < section_place)
        views = (eyes[:, None] != eyes) | (np.outer(slots.any(1), slots.any(1)) & ~(slots @ slots.T))
        diagnoses = np.outer(states.any(1), states.any(1)) & ~(states @ states.T)
        return views & earlier | diagnoses & (earlier | same)

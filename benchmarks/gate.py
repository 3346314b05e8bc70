"""How often the gate errs, over simulated years of monthly challengers whose true quality is known.

Usage: python benchmarks/gate.py [YEARS]
"""

import sys
from collections import Counter
from functools import partial

import numpy as np

from mrdf.config.params import GateParams
from mrdf.evaluation.metrics import Scored, classification_metrics
from mrdf.inference.decision import Decision
from mrdf.registry.gate import Answers, contest, duel

CLASSES, SHARES = list("abcd"), [0.5, 0.25, 0.15, 0.1]
# Of the noise in a model's logits: the share that belongs to the case, and so is the same for every model.
SHARED = 0.8
CLEAR = 0.02


def draw_cases(count, rng):
    return np.eye(len(CLASSES), dtype=bool)[rng.choice(len(CLASSES), count, p=SHARES)], rng.normal(size=(count, 4))


def answer(skill, cases, rng):
    truth, hardness = cases
    logits = skill * truth + np.sqrt(SHARED) * hardness + np.sqrt(1 - SHARED) * rng.normal(size=truth.shape)
    return Answers(
        CLASSES, Scored.of(logits, truth, Decision()), np.full(len(truth), np.nan), np.ones(len(truth)), False
    )


def simulate_year(first_cases, true_f1, rng):
    """The hold-out doubles over the year. Each challenger's skill scatters around the first champion's."""
    cases, params, counts = draw_cases(2 * first_cases, rng), GateParams(), Counter()
    skills = np.append(2, rng.normal(2, 0.2, 12))
    models, quality, champions = [answer(skill, cases, rng) for skill in skills], true_f1(skills), ["0"]

    def against(month, old, guards):
        known = np.arange(first_cases + first_cases * month // 12)
        pair = (models[number].on(known, CLASSES) for number in (month, int(old)))
        return duel(*pair, old, known.astype(str), params, guards)

    for month in range(1, 13):
        duels = contest(partial(against, month), champions[-1], champions[:-1], params.metric)
        passed, gain = not any(own.refusals for own in duels), quality[month] - quality[int(champions[-1])]
        if abs(gain) > CLEAR:
            counts["better" if gain > 0 else "worse"] += 1
            counts["better refused" if gain > 0 else "worse promoted"] += passed != (gain > 0)
        if passed:
            champions.append(str(month))
    counts["years that ended worse"] += bool(quality[int(champions[-1])] < quality[0] - CLEAR)
    return counts


def main(years):
    rng = np.random.default_rng(0)
    population, grid = draw_cases(100_000, rng), np.linspace(1, 3, 11)
    curve = [classification_metrics(answer(skill, population, rng).scored)["f1"] for skill in grid]
    for first_cases in (50, 200):
        true_f1 = partial(np.interp, xp=grid, fp=curve)
        total = sum((simulate_year(first_cases, true_f1, rng) for _ in range(years)), Counter())
        print(
            f"{first_cases} to {2 * first_cases} patients: "
            f"{total['worse promoted']} of {total['worse']} worse promoted, "
            f"{total['better refused']} of {total['better']} better refused, "
            f"{total['years that ended worse']} of {years} years ended worse than they began"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)

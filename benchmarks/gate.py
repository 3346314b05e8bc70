"""How often the gate errs, over simulated years of monthly challengers whose true quality is known.

Usage: python benchmarks/gate.py [YEARS]
"""

import sys
from collections import Counter
from functools import partial

import numpy as np

from mrdf.config.operation_params import GateParams
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema, Target
from mrdf.evaluation.scoring import score
from mrdf.inference.decision import TargetRule
from mrdf.registry.gate import compare, compare_with_champions

CLASSES, SHARES = list("abcd"), [0.5, 0.25, 0.15, 0.1]
SCHEMA, RULE = Schema(views={}, targets=[Target(name="label", classes=CLASSES)]), TargetRule(offsets=[0] * 4)
# Of the noise in a model's logits: the share that belongs to the case, and so is the same for every model.
SHARED = 0.8
CLEAR = 0.02


def draw_cases(count, rng):
    labels = rng.choice(len(CLASSES), count, p=SHARES)
    cases = [Case(str(n), patient_id=str(n), labels={"label": [CLASSES[k]]}) for n, k in enumerate(labels)]
    return cases, np.eye(len(CLASSES))[labels], rng.normal(size=(count, 4))


def answer(skill, drawn, rng):
    cases, truth, hardness = drawn
    logits = skill * truth + np.sqrt(SHARED) * hardness + np.sqrt(1 - SHARED) * rng.normal(size=truth.shape)
    probabilities = RULE.probabilities(logits)
    return Predictions.of(SCHEMA, [case.id for case in cases], probabilities, RULE.decide(probabilities))


def simulate_year(first_cases, true_f1, rng):
    """The hold-out doubles over the year. Each challenger's skill scatters around the first champion's."""
    cases, params, counts = draw_cases(2 * first_cases, rng), GateParams(), Counter()
    skills = np.append(2, rng.normal(2, 0.2, 12))
    models, quality, champions = [answer(skill, cases, rng) for skill in skills], true_f1(skills), ["0"]

    def against(month, old, guards):
        known = np.arange(first_cases + first_cases * month // 12)
        pair = (models[number][known] for number in (month, int(old)))
        return compare(*pair, cases[0][: len(known)], params, np.ones(len(known)) if guards else None)

    for month in range(1, 13):
        results = compare_with_champions(partial(against, month), champions[-1], champions[:-1], params.metric)
        passed, gain = all(result.passed for result in results), quality[month] - quality[int(champions[-1])]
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
    curve = [score(answer(skill, population, rng), population[0]).metrics["f1"] for skill in grid]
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

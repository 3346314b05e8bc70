"""How often the gate errs, over simulated years of monthly challengers whose true quality is known.

Usage: python benchmarks/gate.py [YEARS [SETTING...]], where a setting is small, miscalibrated or large.
"""

import sys
from collections import Counter
from functools import partial

import numpy as np

from mrdf.config.operation_params import GateParams
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema, Target
from mrdf.inference.decision import TargetRule
from mrdf.registry.gate import compare, compare_with_champions
from mrdf.registry.promotion import JUDGED_AGAIN
from mrdf.registry.verdict import Verdict

CLASSES, SHARES = list("abcd"), [0.5, 0.25, 0.15, 0.1]
SCHEMA = Schema(views={}, targets=[Target(name="label", classes=CLASSES)])
# Of the noise in a model's logits: the share that belongs to the case, and so is the same for every model.
SHARED = 0.8
CLEAR, HOLDOUT = 0.02, 0.15
# The first hold-out's patients, and the spread of each model's log temperature and of its bias for each class.
SETTINGS = {"small": (50, 0, 0), "miscalibrated": (50, 0.2, 0.3), "large": (200, 0, 0)}


def draw_cases(count, rng):
    labels = rng.choice(len(CLASSES), count, p=SHARES)
    cases = [Case(str(n), patient_id=str(n), labels={"label": [CLASSES[k]]}) for n, k in enumerate(labels)]
    return cases, np.eye(len(CLASSES))[labels], rng.normal(size=(count, 4))


def answer(skill, rule, drawn, rng):
    cases, truth, hardness = drawn
    logits = skill * truth + np.sqrt(SHARED) * hardness + np.sqrt(1 - SHARED) * rng.normal(size=truth.shape)
    probabilities = rule.probabilities(logits)
    return Predictions.of(SCHEMA, [case.id for case in cases], probabilities, rule.decide(probabilities))


def true_f1(skill, rule, population, rng):
    decisions, truth = answer(skill, rule, population, rng).decisions, population[1]
    return np.mean(2 * (decisions * truth).sum(0) / (decisions.sum(0) + truth.sum(0)))


def simulate_year(setting, population, rng):
    """The data doubles over the year. Each challenger's skill scatters around the first champion's."""
    first, temperatures, biases = SETTINGS[setting]
    held_out = first + first * np.arange(13) // 12
    # The other new cases are trained on, and so can judge only the versions that came before them.
    others = ((held_out - first) * (1 / HOLDOUT - 1)).astype(int)
    cases, params, counts = draw_cases(2 * first + others[-1], rng), GateParams(), Counter()
    models, quality = [], []
    for skill in np.append(2, rng.normal(2, 0.2, 12)):
        rule = TargetRule(offsets=rng.normal(0, biases, 4).tolist(), temperature=np.exp(rng.normal(0, temperatures)))
        models.append(answer(skill, rule, cases, rng))
        quality.append(true_f1(skill, rule, population, rng))

    def against(version, month, old, is_champion):
        rows = np.r_[: held_out[month], 2 * first + others[version] : 2 * first + others[month]]
        judged, slowdown = [cases[0][row] for row in rows], np.ones(len(rows)) if is_champion else None
        return compare(models[version][rows], models[int(old)][rows], judged, params, slowdown)

    champions, outcomes, kinds = ["0"], {}, {}
    for month in range(1, 13):
        champion = int(champions[-1])
        waiting = [version for version in range(month - 1, champion, -1) if outcomes[version] == "deferred"]
        for version in (month, *waiting[:JUDGED_AGAIN]):
            results = compare_with_champions(partial(against, version, month), champions[-1], champions[:-1])
            outcomes[version] = Verdict(version=str(version), comparisons=results).outcome
            gain, passed = quality[version] - quality[champion], outcomes[version] == "passed"
            kind = "better" if gain > CLEAR else "worse" if gain < -CLEAR else "alike"
            if version == month:
                kinds[version] = kind
                counts.update([kind, *[f"{kind} promoted at once"] * passed])
            if passed:
                counts["worse promoted"] += kind == "worse"
                counts["better promoted"] += kinds[version] == "better"
                champions.append(str(version))
                break
    counts["years that ended worse"] += bool(quality[int(champions[-1])] < quality[0] - CLEAR)
    return counts


def main(years, settings):
    for setting in settings:
        rng = np.random.default_rng(0)
        population = draw_cases(100_000, rng)
        total = sum((simulate_year(setting, population, rng) for _ in range(years)), Counter())
        worse, better, first = total["worse"], total["better"], SETTINGS[setting][0]
        print(f"{setting}, {first} to {2 * first} hold-out patients:")
        for title, suffix in (("At the first judgement", " at once"), ("In the end", "")):
            promoted, refused = total[f"worse promoted{suffix}"], better - total[f"better promoted{suffix}"]
            print(f"  {title}: {promoted} of {worse} worse promoted, {refused} of {better} better refused")
        print(f"  {total['years that ended worse']} of {years} years ended worse than they began")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30, sys.argv[2:] or SETTINGS)

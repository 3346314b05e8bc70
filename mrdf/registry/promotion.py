"""Running registered versions on cases that they never saw, through their bundles, and acting on the verdict."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import progress
from mrdf.data.case import Case
from mrdf.data.checked import CheckedCases
from mrdf.data.images.image_store import ImageStore
from mrdf.data.predictions import Predictions
from mrdf.data.renaming import rename_labels
from mrdf.data.sheets.eyes import among_patients
from mrdf.inference.inputs import arrange_for
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.results import Prediction, tabulate
from mrdf.registry.cohort import Cohort
from mrdf.registry.gate import Terms, compare, compare_with_champions
from mrdf.registry.history import CROWNED_TAG, GATE_TAG, REFIT_TAG
from mrdf.registry.verdict import Comparison, Verdict
from mrdf.registry.versions import Registry

# Each look at a version is another chance for a worse one to pass by luck.
JUDGED_AGAIN = 2
NO_BETTER_THAN_GUESSING = "in cross-validation it did not clearly beat guessing"


@dataclass
class Contender:
    predictor: BundlePredictor
    unseen: np.ndarray
    answers: dict[int, Prediction] = field(default_factory=dict)
    """By the case's row."""


class Trial:
    """A challenger, and every labelled case that can judge it: the hold-out, and any that came after it.

    One that was refitted for a site is judged on that site's remaining cases alone.
    """

    def __init__(self, registry: Registry, challenger: str, params: Params) -> None:
        self.registry, self.challenger, self.params = registry, challenger, params
        site, champions_site = (
            paths.site_cases_path(registry.versions()[version].bundle_id)
            for version in (challenger, registry.resolve("champion"))
        )
        if not (site.exists() or paths.CHECKED.exists()):
            raise InputError(
                "The gate needs the hold-out, and the data has not passed its checks. Run `dvc repro split`."
            )
        self.data = CheckedCases.load(site if site.exists() else paths.CHECKED)
        if champions_site.exists() and not site.exists():
            self.data.cases += _not_among(self.data.cases, CheckedCases.load(champions_site).cases)
        rename_labels(self.data.cases, [target.name for target in self.data.layout.targets], params.data.rename_classes)
        # An accepted answer favours the model that gave it. Corrections alone would count only its mistakes.
        self.cases = [case for case in self.data.cases if not case.from_review]
        self.store = ImageStore(paths.CACHE, params.images)
        self._contenders: dict[str, Contender] = {}

    def compare(self, other: str, is_champion: bool) -> Comparison:
        new, old = self._contender(self.challenger), self._contender(other)
        rows = np.flatnonzero(new.unseen & old.unseen).tolist()
        cases = [self.cases[row] for row in rows]
        self._require_readable(all(view.source.is_file() for case in cases for view in case.images))
        seconds = self._predict([new, old], rows, f"Scoring version {self.challenger} and {other}")
        rule, old_rule = new.predictor.manifest.decision, old.predictor.manifest.decision
        wanted, wanted_before = (each.referral.sensitivity if each.referral else 0 for each in (rule, old_rule))
        terms = Terms(
            self.params.data.rename_classes,
            sensitivity=wanted,
            raises_sensitivity=wanted > wanted_before,
            learns_quality=bool(rule.ungradable and not old_rule.ungradable),
        )
        slowdown = seconds[0] / seconds[1] if is_champion else None
        result = compare(self._table(new, rows), self._table(old, rows), cases, self.params.gate, slowdown, terms)
        if is_champion and (reviewed := len(self.data.cases) - len(self.cases)):
            result.notes.append(f"{reviewed:,} cases that only a review has labelled do not count.")
        return result.model_copy(update={"against": other})

    def _contender(self, version: str) -> Contender:
        if version not in self._contenders:
            predictor = BundlePredictor(self.registry.bundle(version))
            cohort = Cohort.of_bundle(predictor.manifest.id, version)
            unseen = ~among_patients(cohort.patients, self.cases, self.data.columns.eye_pattern)
            strangers = list(compress(self.cases, unseen))
            self._require_readable(not self.store.add(view for case in strangers for view in case.images))
            unseen[unseen] = ~cohort.shares_images(strangers, self.store, predictor.manifest.images)
            self._contenders[version] = Contender(predictor, unseen)
        return self._contenders[version]

    def _predict(self, pair: Sequence[Contender], rows: list[int], title: str) -> np.ndarray:
        """Returns the seconds [2, rows]. They take each case in turn, so that other load slows them alike."""
        seconds = np.zeros((2, len(rows)))
        for position, row in enumerate(progress(rows, title)):
            for number in np.roll([0, 1], position):
                if row not in (contender := pair[number]).answers:
                    started, case = time.perf_counter(), arrange_for(contender.predictor.manifest, self.cases[row])
                    contender.answers[row] = contender.predictor.try_predict(case)[0]
                    seconds[number, position] = time.perf_counter() - started
        return seconds

    def _table(self, contender: Contender, rows: list[int]) -> Predictions:
        table = tabulate([contender.answers[row] for row in rows], contender.predictor.schema)
        table = replace(table, schema=table.schema.model_copy(deep=True))
        # The first target is the diagnosis, whatever its column was called then.
        table.schema.diagnosis.name = self.data.layout.diagnosis.name
        return table

    def _require_readable(self, readable: bool) -> None:
        if not readable:
            raise InputError(
                "Some images to judge by can no longer be read. `dvc repro split` says which; or for a refitted "
                "version, `mrdf evaluate` on its site's sheet."
            )


def _not_among(cases: Sequence[Case], site: Sequence[Case]) -> list[Case]:
    """A champion that was refitted for a site serves there, so its successor must do well there too."""
    digests = {view.digest for case in cases for view in case.images}
    return [
        replace(case, id=f"site/{case.id}")
        for case in site
        if all(view.digest not in digests and view.source.is_file() for view in case.images)
    ]


def waiting_versions(registry: Registry) -> list[str]:
    """What a flow judges, in turn: the challenger, and the latest earlier versions for which evidence was lacking.

    Those have not trained on the cases that came since. A version that was refused, or withdrawn, does not come back.
    """
    history = registry.history()
    challenger, champion = history.resolve("challenger"), int(history.aliases.get("champion", 0))
    open_versions = {
        number: version.tags.get(GATE_TAG)
        for number, version in history.versions.items()
        if not ({CROWNED_TAG, REFIT_TAG} & version.tags.keys() or version.is_marked)
    }
    earlier = [
        number
        for number, outcome in open_versions.items()
        if outcome == "deferred" and 0 < champion < int(number) < int(challenger)
    ]
    is_waiting = challenger in open_versions and (
        open_versions[challenger] != "refused" or champion_is_marked(registry)
    )
    return [challenger] * is_waiting + earlier[::-1][:JUDGED_AGAIN]


def champion_is_marked(registry: Registry) -> bool:
    champion = registry.aliases().get("champion")
    return champion is not None and registry.versions()[champion].is_marked


def run_gate(registry: Registry, version: str, params: Params) -> Verdict:
    """Judge `version`, record the verdict on it, and make it the champion if it passes."""
    versions, champion, reason = registry.versions(), registry.aliases().get("champion"), "Passed the gate."
    if versions[version].is_marked:
        raise InputError(
            f"Version {version} was trained on a patient who has been forgotten. `mrdf run` trains one without them."
        )
    guessing = [] if versions[version].tags.get("beats_trivial") == "true" else [NO_BETTER_THAN_GUESSING]
    if champion is None:
        comparisons = [Comparison(refusals=guessing)] if guessing else []
    elif versions[champion].is_marked:
        comparisons = [_for_replacement(Trial(registry, version, params).compare(champion, True), guessing, params)]
        reason = f"Replaced version {champion}, which was trained on a forgotten patient."
    else:
        earlier = [number for number in registry.past_champions() if number not in (champion, version)]
        comparisons = compare_with_champions(Trial(registry, version, params).compare, champion, earlier)
    verdict = Verdict(version=version, comparisons=comparisons)
    registry.set_tag(version, GATE_TAG, verdict.outcome)
    registry.log_decision(version, "gate", verdict.model_dump_json(), "\n".join(verdict.lines()))
    if verdict.passed:
        registry.set_champion(version, reason)
    return verdict


def _for_replacement(result: Comparison, guessing: list[str], params: Params) -> Comparison:
    """A champion that was trained on a forgotten patient must go, so only a model that is plainly unfit is refused."""
    result.notes.append("That version was trained on a forgotten patient, so only a clear loss keeps it in service.")
    result.notes += [f"Set aside: {reason}" for reason in (*result.refusals, *result.deferrals)]
    refusals = guessing
    if result.main:
        is_unfit = (result.main.interval[1] or 0) < -params.gate.margin
        refusals = [f"its {result.metric} is clearly lower by more than gate.margin"] * is_unfit
    return result.model_copy(update={"refusals": refusals, "deferrals": []})

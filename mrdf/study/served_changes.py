"""What has changed in the cases that were served: their images, the answers, or the doctors' agreement."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

import numpy as np

from mrdf.data.case import Case
from mrdf.data.records import Records
from mrdf.data.review import Answer, Review, ServedModel
from mrdf.evaluation.change_detection import (
    WINDOWS,
    Alarm,
    Test,
    find_changes,
    mean_changed,
    mean_distance,
    share_changed,
    standardised,
)

# In standard deviations of the training images, over so many cases.
MAX_DRIFT, DRIFT_CASES = 1.5, WINDOWS[1]


@dataclass
class Served:
    case: Case
    answer: Answer


@dataclass
class History:
    """In the order of serving, the reviews too: doctors take the hardest first, which would look like a trend."""

    served: list[Served]
    reviews: list[Review]
    models: dict[str, ServedModel]

    @classmethod
    def read(cls, records: Records) -> Self:
        served = sorted(
            _complete([Served(*pair) for pair in records.first_answers()]), key=lambda each: each.answer.time
        )
        # The models come last, since a running service may add one meanwhile.
        return cls(served, sorted(records.reviews(), key=lambda each: each.answer.time), records.models())

    def drift(self, cases: Sequence[Served], modality: str) -> tuple[float, tuple[float, float]] | None:
        """How far the mean image is from the training images of the model that answered, in standard deviations."""
        offsets, described = [], []
        for bundle, own in grouped(cases, lambda each: each.answer.bundle).items():
            own = [each for each in own if modality in each.answer.images]
            if own and (spread := self.models[bundle].training_images.get(modality)):
                values = np.array([each.answer.images[modality] for each in own])
                offsets.append(standardised(values, spread.mean, spread.precision))
                described += own
        patients = patient_numbers(described)
        return mean_distance(np.vstack(offsets), patients) if patients.max(initial=0) >= 4 else None


@dataclass
class Change:
    time: datetime
    """When it was found."""
    subject: str
    sentence: str

    @property
    def key(self) -> str:
        """The figures may move a little, as doctors catch up or a patient withdraws. It is still the same change."""
        return f"{monday(self.time.date())} {self.subject}"

    def __str__(self) -> str:
        return f"{self.time.date()}: {self.sentence}"


def _complete(served: list[Served]) -> Iterator[Served]:
    """A camera may export a case an image at a time, and each step is answered. Only the last counts."""
    for namesakes in grouped(served, lambda each: (each.case.id, each.case.patient)).values():
        files = [{view.digest for view in each.case.images} for each in namesakes]
        for each, own, following in zip(namesakes, files, [*files[1:], set()], strict=True):
            if not own < following:
                yield each


def monday(day: date) -> date:
    return day - timedelta(day.weekday())


def grouped[Item: (Served, Review), Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def patient_numbers[Item: (Served, Review)](items: Sequence[Item]) -> np.ndarray:
    """A case with no patient id is a patient of its own."""
    names = [each.case.patient or f"\0{number}" for number, each in enumerate(items)]
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], int)


def changes_in(history: History) -> list[Change]:
    """Oldest first. A new model answers differently, so its answers are compared only with its own."""
    changes = list(_image_changes(history))
    for bundle, cases in grouped(history.served, lambda each: each.answer.bundle).items():
        changes += _drift_from_training(history, cases)
        changes += _answer_changes(history.models[bundle], cases)
    # Doctors may come to review more of one kind, and flagged cases are corrected more often.
    for (_, flagged), reviews in grouped(history.reviews, lambda r: (r.answer.bundle, r.answer.flagged)).items():
        name = f"{'flagged' if flagged else 'unflagged'} cases on which the doctors agree"
        changes += _share_changes(reviews, {name: [review.agrees for review in reviews]})
    return sorted(changes, key=lambda change: change.time)


def _alarms[Item: (Served, Review)](
    items: Sequence[Item], values: np.ndarray, test: Test
) -> Iterator[tuple[Alarm, Answer]]:
    """Each with the answer that raised it."""
    days = np.array([each.answer.time.timestamp() for each in items]) / timedelta(1).total_seconds()
    return ((alarm, items[alarm.window.stop - 1].answer) for alarm in find_changes(values, days, test))


def _image_changes(history: History) -> Iterator[Change]:
    for cases in grouped(history.served, lambda each: history.models[each.answer.bundle].preparation).values():
        for modality in dict.fromkeys(name for each in cases for name in each.answer.images):
            described = [each for each in cases if modality in each.answer.images]
            values = np.array([each.answer.images[modality] for each in described])
            for alarm, answer in _alarms(described, values, mean_changed):
                sentence = (
                    f"The {modality} images of the last {len(values[alarm.window])} cases differ from those before "
                    f"them. Has a camera, or its settings, changed?"
                )
                yield Change(answer.time, f"{modality} images", sentence)


def _drift_from_training(history: History, cases: list[Served]) -> Iterator[Change]:
    """Once for a model. It needs no earlier cases, so it finds a camera that was different from the first day."""
    for modality in history.models[cases[0].answer.bundle].training_images:
        for end in range(DRIFT_CASES, len(cases) + 1, DRIFT_CASES // 2):
            drift, answer = history.drift(cases[end - DRIFT_CASES : end], modality), cases[end - 1].answer
            if drift and drift[1][0] > MAX_DRIFT:
                sentence = (
                    f"The {modality} images are {drift[0]:.1f} standard deviations from those that {answer.model} was "
                    f"trained on, so its figures may not hold. Check it on a labelled sheet with `mrdf evaluate`."
                )
                yield Change(answer.time, f"{modality} images against {answer.bundle}", sentence)
                break


def _answer_changes(model: ServedModel, cases: list[Served]) -> Iterator[Change]:
    answers, graded = [each.answer for each in cases], [each for each in cases if each.answer.gradable]
    ungradable, flagged = [not answer.gradable for answer in answers], [answer.flagged for answer in answers]
    yield from _share_changes(cases, {"ungradable cases": ungradable, "flagged cases": flagged})
    mix = {
        f"cases diagnosed as {name}": [name in each.answer.diagnoses for each in graded]
        for name in model.layout.diagnosis.classes
    }
    if model.layout.diagnosis.referable:
        mix["graded cases referred"] = [bool(each.answer.refer) for each in graded]
    yield from _share_changes(graded, mix)


def _share_changes[Item: (Served, Review)](items: Sequence[Item], flags: dict[str, list[bool]]) -> Iterator[Change]:
    names, values = list(flags), np.array(list(flags.values()), float).T
    for alarm, answer in _alarms(items, values, share_changed):
        before, after = values[alarm.reference], values[alarm.window]
        for column in alarm.columns:
            old, new = before[:, column].mean(), after[:, column].mean()
            sentence = (
                f"The share of {names[column]} {'rose' if new > old else 'fell'} from {old:.0%} to {new:.0%} "
                f"in the last {len(after)} cases of {answer.model}."
            )
            yield Change(answer.time, names[column], sentence)

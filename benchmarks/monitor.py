"""The monitor's false alarms, and how soon it finds a new camera: python benchmarks/monitor.py DIR DIR...

Each folder holds one camera's photographs. Half stand for training, and clinics are drawn from the other half. Files
that sort together come together, as a patient's two eyes do, with no patient id, and each day has its own exposure.
"""

import sys
from collections import Counter
from datetime import datetime, timedelta
from itertools import permutations
from pathlib import Path

import numpy as np
from natsort import natsorted
from PIL import Image
from spoil import blurred, exposed

from mrdf.config.preparation_params import ImageParams
from mrdf.data.case import Case
from mrdf.data.images.prepare import prepare
from mrdf.data.review import Answer, Decision, ImageSpread, Review, ServedModel
from mrdf.data.schema import Schema, Target
from mrdf.inference.ood import OodDetector
from mrdf.study.served_changes import History, Served, changes_in

PHOTOGRAPHS, DAILY_EXPOSURE, START = 400, 0.03, datetime(2024, 1, 1).astimezone()
# Years for each camera, by cases a week.
STEADY_YEARS = {100: 2, 500: 1, 2000: 1}
BEFORE, AFTER, TRIALS = 600, 240, 5
GRADES = Target(name="grade", kind="graded", classes=list("01234"), referable=list("234"))
PREVALENCE, UNGRADABLE, FLAGGED, CORRECTED = [0.7, 0.1, 0.14, 0.04, 0.02], 0.03, 0.2, 0.12
ADJUSTMENTS = {
    "20% darker": lambda image: exposed(image, 0.8),
    "10% less red": lambda image: image.convert("RGB", (0.9, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)),
    "slightly softer": lambda image: blurred(image, 0.004),
}
rng = np.random.default_rng(2)


class Camera:
    def __init__(self, folder):
        files, params = natsorted(Path(folder).rglob("*.jpg"))[:PHOTOGRAPHS], ImageParams(size=224)
        patients = rng.permutation(len(files) // 2)
        images = [prepare(files[2 * patient + eye], "cfp", params).pixels for patient in patients for eye in (0, 1)]
        half = len(patients) // 2 * 2
        self.name, self.images, self.detector = folder, images[half:], OodDetector.fit(images[:half], params.size)
        self.patients = self.described(lambda image: image)

    def described(self, adjust):
        """[patients, eyes, measures]."""
        rows = [self.detector.describe(np.asarray(adjust(Image.fromarray(image)))) for image in self.images]
        return np.reshape(rows, (len(rows) // 2, 2, -1))


def visits(patients, cases):
    return np.vstack(patients[rng.integers(len(patients), size=cases // 2)])


def changes(camera, descriptions, cases_a_week):
    """What the monitor finds, by how many cases had been served. All but the images is steady."""
    count, spread = len(descriptions), ImageSpread(**vars(camera.detector))
    model = ServedModel(bundle="", layout=Schema(views={"cfp": 1}, targets=[GRADES]), training_images={"cfp": spread})
    days = np.arange(count) * 5 // cases_a_week
    descriptions = descriptions * rng.normal(1, DAILY_EXPOSURE, days[-1] + 1)[days, None]
    # Two eyes have the same grade and the same trouble.
    grades, trouble = rng.choice(5, count // 2, p=PREVALENCE).repeat(2), rng.random(count // 2).repeat(2)
    served, reviews = [], []
    for number, (day, grade, corrected) in enumerate(zip(days, grades, rng.random(count) < CORRECTED, strict=True)):
        answer = Answer(
            time=START + timedelta(days=int(day + day // 5 * 2), seconds=number * 5 % cases_a_week),
            model="",
            bundle="",
            labels={"grade": [str(grade)]},
            probabilities={},
            gradable=trouble[number] > UNGRADABLE,
            refer=grade >= 2,
            review_reasons=["doubt"] * int(trouble[number] < FLAGGED),
            images={"cfp": descriptions[number].tolist()},
        )
        served.append(Served(Case(str(number)), answer))
        decision = Decision(reviewer="", labels={"grade": [str((grade + corrected) % 5)]})
        reviews.append(Review(served[-1].case, answer, decision))
    number_at = {each.answer.time: number for number, each in enumerate(served, start=1)}
    return [(number_at[each.time], each.subject) for each in changes_in(History(served, reviews, {"": model}))]


def delay(camera, new_patients, before=BEFORE):
    """Cases from the change to its alarm. It comes at no round number."""
    before += 2 * rng.integers(20) * bool(before)
    stream = [visits(camera.patients, before)] if before else []
    found = changes(camera, np.vstack([*stream, visits(new_patients, AFTER)]), 200)
    return min((at - before for at, subject in found if at > before and "images" in subject), default=np.inf)


def show(title, delays):
    print(
        f"{title}: {np.less_equal(delays, 100).sum()} of {len(delays)} within 100 cases, median {np.median(delays):.0f}"
    )


cameras = [Camera(folder) for folder in sys.argv[1:]]
for cases_a_week, years in STEADY_YEARS.items():
    alarms = Counter()
    for camera in cameras * years:
        steady = changes(camera, visits(camera.patients, 52 * cases_a_week), cases_a_week)
        # One alarm may name several shares.
        alarms.update(dict(steady).values())
    print(f"{cases_a_week} cases a week: {alarms.total()} false alarms in {years * len(cameras)} years", dict(alarms))
pairs = list(permutations(cameras, 2))
show("Another camera", [delay(old, new.patients) for old, new in pairs for _ in range(TRIALS)])
show(
    "Another camera for half the cases", [delay(old, np.vstack([old.patients, new.patients])) for old, new in pairs * 2]
)
show("Another camera from the first day", [delay(old, new.patients, before=0) for old, new in pairs * 2])
for name, adjust in ADJUSTMENTS.items():
    adjusted = [(camera, camera.described(adjust)) for camera in cameras]
    show(f"The same camera, {name}", [delay(*pair) for pair in adjusted * TRIALS])

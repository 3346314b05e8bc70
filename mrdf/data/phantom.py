"""A synthetic data set: 1 CFP and 4 FFA views a case, with planted lesions, labels and Chinese reports.

drusen            yellow deposits on the CFP
leakage           a bright pool in one FFA view, any of the four
ischemia          dark patches in two or more FFA views; one alone is a decoy
retinopathy       haemorrhage on the CFP together with leakage on the FFA; either alone is not enough
normal            none of these
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mrdf.config.data_params import PhantomParams
from mrdf.core.files import write_csv, write_json
from mrdf.core.parallel import parallel_map
from mrdf.core.terminal import progress

FFA_VIEWS = ["ffa_1", "ffa_2", "ffa_3", "ffa_4"]
# Where the optic disc lies in each view, as shares of the side.
DISCS = {
    "cfp": (0.7, 0.5),
    "ffa_1": (0.7, 0.5),
    "ffa_2": (0.3, 0.5),
    "ffa_3": (0.5, 0.75),
    "ffa_4": (0.5, 0.25),
}
LESION_COLOURS = {
    "drusen": (250, 240, 130),
    "haemorrhage": (150, 0, 70),
    "leakage": (255,) * 3,
    "ischemia": (8,) * 3,
}


@dataclass
class Lesion:
    kind: str
    view: str
    x: float
    y: float
    radius: float


def plant_lesions(rng: np.random.Generator) -> list[Lesion]:
    wanted = [(kind, "cfp") for kind, share in (("drusen", 0.3), ("haemorrhage", 0.55)) if rng.random() < share]
    if rng.random() < 0.5:
        wanted.append(("leakage", str(rng.choice(FFA_VIEWS))))
    patches = rng.choice([0, 1, 3, 4], p=[0.5, 0.2, 0.15, 0.15])
    wanted += [("ischemia", str(view)) for view in rng.choice(FFA_VIEWS, patches, replace=False)]
    lesions: list[Lesion] = []
    for kind, view in wanted:
        taken = [DISCS[view], *((lesion.x, lesion.y) for lesion in lesions if lesion.view == view)]
        while True:
            x, y = rng.uniform(0.15, 0.85, 2)
            if np.hypot(x - 0.5, y - 0.5) < 0.34 and all(np.hypot(x - u, y - v) > 0.24 for u, v in taken):
                break
        lesions.append(Lesion(kind, view, float(x), float(y), float(rng.uniform(0.085, 0.11))))
    return lesions


def describe(lesions: list[Lesion]) -> tuple[list[str], str]:
    """The labels and the report that follow from the lesions."""
    kinds = [lesion.kind for lesion in lesions]
    present = {
        "drusen": "drusen" in kinds,
        "leakage": "leakage" in kinds,
        "ischemia": kinds.count("ischemia") >= 2,
        "retinopathy": "haemorrhage" in kinds and "leakage" in kinds,
    }
    labels = [label for label, planted in present.items() if planted] or ["normal"]
    patches = {0: "各方位灌注良好。", 1: "单个方位可见局部暗区。"}
    sentences = [
        "彩照可见黄白色玻璃膜疣。" if present["drusen"] else "彩照未见异常沉积。",
        "视网膜可见片状出血。" if "haemorrhage" in kinds else "视网膜未见出血。",
        "造影可见团状荧光渗漏。" if present["leakage"] else "造影未见荧光渗漏。",
        patches.get(kinds.count("ischemia"), "多个方位可见无灌注区，提示缺血。"),
    ]
    if present["retinopathy"]:
        sentences.append("出血伴渗漏，考虑视网膜病变。")
    return labels, "".join(sentences)


def _vessels(start: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    branches = [(start, angle + rng.normal(0, 0.2), 0.014) for angle in np.arange(0.5, 6.28, 1.26)]
    while branches:
        point, angle, width = branches.pop()
        for _ in range(4):
            angle += rng.normal(0, 0.22)
            end = point + 0.05 * np.array([np.cos(angle), np.sin(angle)])
            yield point, end, width
            point = end
        if width > 0.007:
            branches += [(point, angle + turn, width * 0.65) for turn in (-0.45, 0.45)]


def draw_view(view: str, lesions: list[Lesion], size: int, rng: np.random.Generator) -> Image.Image:
    is_cfp = view == "cfp"
    ground, vessel, disc = (
        ((190, 90, 45), (140, 40, 28), (235, 165, 115)) if is_cfp else ((v,) * 3 for v in (138, 170, 180))
    )
    image = Image.new("RGB", (size, size), ground)
    pen = ImageDraw.Draw(image)
    centre = np.array(DISCS[view]) + rng.normal(0, 0.015, 2)
    pen.circle(tuple(centre * size), 0.065 * size, disc)
    for start, end, width in _vessels(centre, rng):
        pen.line([tuple(start * size), tuple(end * size)], vessel, max(1, round(width * size)))
    for lesion in lesions:
        if lesion.view == view:
            for offset in rng.normal(0, 0.2 * lesion.radius, (4, 2)):
                spot = (np.array([lesion.x, lesion.y]) + offset) * size
                pen.circle(tuple(spot), 0.85 * lesion.radius * size, LESION_COLOURS[lesion.kind])
    rows, columns = np.ogrid[:size, :size]
    radius = np.hypot(rows - (size - 1) / 2, columns - (size - 1) / 2) / size
    light = rng.uniform(0.92, 1.08) * (1 - 0.5 * radius**2)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(size / 200))) * light[..., None]
    pixels = (pixels + rng.normal(0, 3, (size, size, 1))) * (radius < 0.6)[..., None]
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return image if is_cfp else image.convert("L")


def write_phantom(folder: Path, params: PhantomParams) -> Path:
    """Write the images, lesions.json and, last, the sheet, whose path is returned."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    planted = {}

    def make_case(number: int) -> list[str]:
        rng = np.random.default_rng([params.seed, number])
        case_id, lesions = f"synthetic-{number:05}", plant_lesions(rng)
        planted[case_id] = [vars(lesion) for lesion in lesions]
        paths = [f"images/{case_id}-{view}.jpg" for view in DISCS]
        for view, path in zip(DISCS, paths, strict=True):
            draw_view(view, lesions, params.size, rng).save(folder / path, quality=92)
        labels, report = describe(lesions)
        return [case_id, f"synthetic-p{number // 2:05}", *paths, ";".join(labels), report]

    rows = list(progress(parallel_map(make_case, range(params.cases)), "Drawing the synthetic phantom", params.cases))
    write_json(folder / "lesions.json", dict(sorted(planted.items())))
    write_csv(folder / "cases.csv", ["case_id", "patient_id", *DISCS, "labels", "report"], rows)
    return folder / "cases.csv"

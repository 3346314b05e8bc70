"""Both error rates of image identity, and its speed.

Usage: python benchmarks/copies.py FOLDER... [--sample 100]    copies missed, and matches between the folders' own files
       python benchmarks/copies.py --scale 5000 50000 250000    the time of grouping, on made-up thumbnails
"""

import argparse
import base64
import io
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mrdf.data.images import identity
from mrdf.data.images.identity import fingerprint, group_copies


def jpeg(image, quality=90):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer


def resized(image, longest):
    return ImageOps.contain(image, (longest, longest), Image.Resampling.LANCZOS)


def framed(image, colour):
    return ImageOps.expand(image, tuple(round(share * image.height) for share in (0.25, 0.05, 0.15, 0.1)), colour)


def labelled(image, ground=None):
    image, size = image.copy(), max(8, image.height // 22)
    pen = ImageDraw.Draw(image)
    pen.rectangle(pen.textbbox((3, 3), "ID 4471\n2019 OD", font_size=size), ground, width=0)
    pen.text((3, 3), "ID 4471\n2019 OD", "black" if ground else "yellow", font_size=size)
    return image


CHANGES = {
    "JPEG 95": lambda image: jpeg(image, 95),
    "JPEG 75": lambda image: jpeg(image, 75),
    "JPEG 50": lambda image: jpeg(image, 50),
    "224 px": lambda image: jpeg(resized(image, 224)),
    "1.5 times": lambda image: jpeg(resized(image, max(image.size) * 3 // 2)),
    "black border": lambda image: jpeg(framed(image, "black")),
    "white border": lambda image: jpeg(framed(image, "white")),
    "grey border": lambda image: jpeg(framed(image, "grey")),
    "text": lambda image: jpeg(labelled(image)),
    "label": lambda image: jpeg(labelled(image, "white")),
    "text, border, 300 px, JPEG 75": lambda image: jpeg(resized(framed(labelled(image), "black"), 300), 75),
}


def error_rates(folders, sample):
    """All files and all copies are grouped at once, so each is a chance of a false match for every other."""
    paths, prints, copies = [], [], []
    for folder in folders:
        files = sorted(path for path in folder.rglob("*.*") if path.suffix.lower() in (".jpg", ".png", ".tif"))
        files = [path for path in files if ".mask" not in path.suffixes]
        for index in np.random.default_rng(0).permutation(len(files))[:sample]:
            image = Image.open(files[index]).convert("RGB")
            copies += [(folder, name, len(paths) + index, fingerprint(make(image))) for name, make in CHANGES.items()]
        started = time.process_time()
        prints += map(fingerprint, files)
        paths += files
        print(f"{folder}: {len(files)} files, {(time.process_time() - started) / len(files) * 1000:.1f} ms each")
    groups = group_copies(prints + [copy[-1] for copy in copies])
    missed = defaultdict(lambda: defaultdict(list))
    for (folder, name, original, _), group in zip(copies, groups[len(paths) :], strict=True):
        missed[folder][name].append(group != groups[original])
    for folder, by_change in missed.items():
        counts = {name: int(sum(flags)) for name, flags in by_change.items() if any(flags)}
        print(f"{folder}: missed {sum(counts.values())} of {sum(map(len, by_change.values()))} copies", counts)
    members = defaultdict(list)
    for path, group in zip(paths, groups, strict=False):
        members[group].append(path)
    for files in members.values():
        if len(files) > 1:
            print("match:", *files)


def scale(count):
    """A tenth of the thumbnails are noisy copies. All share a pattern, as photographs share the optic disc."""
    rng, prints = np.random.default_rng(0), []
    shared = rng.normal(128, 20, identity.SIDE**2)
    for number in range(count):
        if number % 10 != 1:
            thumbnail = shared + rng.normal(0, 20, shared.shape)
        levels = (thumbnail + rng.normal(0, 3, shared.shape)).clip(0, 255).astype(np.uint8)
        record = bytes(identity.DIGEST_BYTES) + bytes([60, 160]) + levels.tobytes()
        prints.append(identity.VERSION + base64.b64encode(record).decode())
    started = time.process_time()
    groups = len(set(group_copies(prints)))
    print(f"{count:,}: {time.process_time() - started:.2f} s of CPU, {groups:,} groups of {count - count // 10:,} true")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--sample", type=int, default=100, help="files of each folder to make copies of")
    parser.add_argument("--scale", nargs="*", type=int, default=[])
    arguments = parser.parse_args()
    error_rates(arguments.folders, arguments.sample)
    for count in arguments.scale:
        scale(count)

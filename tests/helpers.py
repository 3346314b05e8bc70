"""Small inputs that many tests share."""

import csv
import importlib
import os
import re
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from mrdf.config.params import Params, load_params
from mrdf.config.preparation_params import ImageParams
from mrdf.config.recipe import ModelParams
from mrdf.config.section import merged
from mrdf.data.case import Case, View
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema, Target
from mrdf.workflow.workspace import save_params

BIN = Path(sys.executable).parent
# The `cpu` preset's shape, for `tiny_model`.
FROZEN = {"pretrained": True, "depth": 3, "frozen_blocks": 3, "probe": True, "patch_head": True}
FROZEN |= {"fusion_width": 8, "token_pool": 2, "pooling": "mean_max", "contrast": 2}


def environment(**extra):
    """As a user has it: the environment activated, and no setting that redirects or silences anything."""
    kept = {k: v for k, v in os.environ.items() if k != "CI" and not k.startswith(("MLFLOW_TRACKING", "PREFECT_API"))}
    return kept | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | extra


def run(folder, *command, status=0, **extra):
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment(**extra), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def tiny_model(**changes):
    values = {
        "backbone": "vit_tiny_patch16_224",
        "backbone_args": {"patch_size": 8, "embed_dim": 16, "num_heads": 2},
        "pretrained": False,
        "depth": 1,
        "window": 2,
        "heads": 4,
        "decoder_width": 32,
    }
    return ModelParams(**values | changes)


def fundus(seed=0, size=(96, 96), radius=0.48, colour=(200, 90, 40)):
    """A textured disc on black, as [height, width, 3]."""
    width, height = size
    texture = Image.fromarray(np.random.default_rng(seed).integers(170, 256, (6, 6), np.uint8))
    light = np.asarray(texture.resize(size, Image.Resampling.BICUBIC)) / np.float32(255)
    rows, columns = np.ogrid[:height, :width]
    light = light * (np.hypot(rows - height / 2, columns - width / 2) < radius * height)
    return (light[..., None] * np.array(colour, np.float32)).astype(np.uint8)


def save_fundus(path, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(fundus(seed, **options)).save(path, "PNG")
    return path


def write_rows(path, rows, encoding="utf-8", **options):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def files_with(workspace, traces):
    """Its files that hold any of these texts or bytes, outside data/, which is the user's."""
    traces, found = [trace.encode() if isinstance(trace, str) else trace for trace in traces], set()
    for path in Path(workspace).rglob("*"):
        if path.is_file() and (name := path.relative_to(workspace)).parts[0] != "data":
            content = path.read_bytes()
            if content.startswith(b"PK\x03\x04"):
                with zipfile.ZipFile(path) as archive:
                    content = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"")
            if any(trace in content for trace in traces):
                found.add(name)
    return found


def view(name, modality="cfp", identity=None):
    return View(modality, digest=name, identity=identity or name)


def case(number, patient=None, labels=(0,), pixels=None, split="", sentences=()):
    """Its classes are "class 0" and so on, of the target "label"."""
    name = f"c{number:04}"
    return Case(
        name,
        {"cfp": [view(name, identity=pixels)]},
        f"p{number}" if patient is None else patient,
        labels={"label": [f"class {k}" for k in labels]},
        sentences=list(sentences),
        split=split,
    )


def schema_of(views=None, classes=2, multi_label=False):
    kind = "multi-label" if multi_label else "single-label"
    target = Target(name="label", kind=kind, classes=[f"class {k}" for k in range(classes)])
    return Schema(views=views or {"cfp": 1}, targets=[target])


def dataset_of(cases, classes=2, multi_label=False, size=16):
    layout = schema_of({name: len(slots) for name, slots in cases[0].views.items()}, classes, multi_label)
    return Dataset(synthetic=True, layout=layout, images=ImageParams(size=size), cases=cases)


def cases_with(truth):
    return [case(number, labels=np.flatnonzero(row)) for number, row in enumerate(truth)]


def store_of(folder, pixels):
    """`pixels` are by the name that `view` is given."""
    store = ImageStore(folder, ImageParams(size=len(next(iter(pixels.values())))))
    by_key = {store.key(view(name)): image for name, image in pixels.items()}
    store.fill(by_key, lambda keys: ((key, {"pixels": by_key[key]}, {}) for key in keys))
    return store


def stand_in_backbone(path, name="vit_tiny_patch16_224", **arguments):
    """Random weights in a file, in place of pretrained ones."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model(name, **arguments)
    save_file(network.state_dict(), path)
    return network


@contextmanager
def serving(folder, *options, **extra):
    """A real `mrdf serve` on a free loopback port. Yields its address."""
    command = ["mrdf", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, cwd=folder, env=environment(**extra), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        finally:
            server.terminate()


def uploads(files):
    return {name: (path.name, path.read_bytes()) for name, path in files.items()}


def set_params(folder, **changes):
    path = folder / "params.yaml"
    save_params(Params(**merged(load_params(path).model_dump(), changes)), path, path)


def commit_all(folder):
    run(folder, "git", "add", "--all")
    run(folder, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Results")


def stages_run(done):
    return set(re.findall(r"Running stage '([^']+)'", done.stdout))


def prefect_rows(workspace, statement):
    with closing(sqlite3.connect(workspace / ".mrdf/prefect/prefect.db")) as database:
        return database.execute(statement).fetchall()


def run_stages(folder, monkeypatch, *trainings):
    """What `dvc repro` would, in this process, which saves loading the libraries for each. It stays in the folder."""
    stages = ["code", "ingest", "validate", "preprocess", "split", *(f"train {each}" for each in trainings)]
    stages += ["evaluate", "final", "export", "register", "plan", "ablation", "baselines", "report"]
    monkeypatch.chdir(folder)
    # Without Java, which takes seconds to start.
    with monkeypatch.context() as patch:
        patch.setattr("mrdf.evaluation.report_metrics._Meteor", lambda: None)
        for name, *arguments in map(str.split, stages):
            importlib.import_module(f"mrdf.workflow.stages.{name}").run(load_params(), *arguments)

"""score and bench."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mrdf.cli.prepare_workspace import AsJson
from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.paths import TEMPLATE
from mrdf.core.terminal import say


def score(references: Path, hypotheses: Path, as_json: AsJson = False) -> None:
    """BLEU, METEOR, ROUGE-L and CIDEr for two UTF-8 text files with one report a line."""
    from mrdf.data.text.segment import scoring_words
    from mrdf.evaluation.report_metrics import ReportScorer
    from mrdf.study.tables import TITLES, format_metric

    def reports(path: Path) -> list[str]:
        try:
            return path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    wanted, given = reports(references), reports(hypotheses)
    while len(wanted) > 1 and not wanted[-1].strip():
        wanted.pop()
    while len(given) > len(wanted) and not given[-1].strip():
        given.pop()
    if len(wanted) != len(given):
        raise InputError(f"{references} has {len(wanted)} lines and {hypotheses} has {len(given)}. They must pair up.")
    for line, reference in enumerate(wanted, start=1):
        if not scoring_words(reference):
            raise InputError(f"{references}, line {line}: the reference is empty. Fill it in, or remove the pair.")
    with ReportScorer() as scorer:
        scores = scorer.score(wanted, given)[0]
    if len(set(wanted)) == 1:
        say("CIDEr compares references with one another, so it is 0 when they are all the same.")
    print(
        json.dumps(scores) if as_json else "\n".join(f"{TITLES[k]:8} {format_metric(k, v)}" for k, v in scores.items())
    )


def bench(
    names: Annotated[
        list[str] | None, Argument(help="The rows to run, such as predict_preset; by default, all.")
    ] = None,
    gpu: Annotated[bool, Option("--gpu", help="Check CUDA training against the CPU, and time the GPU.")] = False,
    repeats: Annotated[int, Option(min=1)] = 5,
    as_json: AsJson = False,
) -> None:
    """Time the main paths beside plain PyTorch, ONNX Runtime and Pillow. A failed GPU check exits 1."""
    from tempfile import TemporaryDirectory

    import torch

    sys.path.append(str(TEMPLATE / "benchmarks"))
    from speed.gpu_checks import LIMITS, check_gpu
    from speed.setting import Setting
    from speed.timing import ON_CPU, ON_GPU, describe, measure

    known = ON_GPU if gpu else ON_CPU
    for name in set(names or ()) - known.keys():
        raise InputError(f"There is no benchmark {name!r}. {did_you_mean(name, known)}")
    if gpu and not torch.cuda.is_available():
        raise InputError("--gpu needs a GPU, and PyTorch sees none.")
    with TemporaryDirectory() as folder:
        setting = Setting(Path(folder), "cuda" if gpu else "cpu")
        checks = check_gpu(setting) if gpu else {}
        results = {name: measure(known[name](setting), repeats) for name in names or known}
    lines = [f"{name}: {value:.3g}, of at most {LIMITS[name]}" for name, value in checks.items()]
    lines += [describe(name, result) for name, result in results.items()]
    print(json.dumps(results | ({"gpu_checks": checks} if gpu else {})) if as_json else "\n".join(lines))
    if not all(value <= LIMITS[name] for name, value in checks.items()):
        raise Exit(1)

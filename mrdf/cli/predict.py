"""predict, serve and monitor. All work in the base install."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from mrdf.core.errors import InputError
from mrdf.core.terminal import printable, progress, say

if TYPE_CHECKING:
    from mrdf.inference.heatmaps import Explanation
    from mrdf.inference.results import Prediction

Model = Annotated[
    str | None, Option(metavar="DIR|URI", help="A bundle, or models:/NAME@ALIAS. By default, the champion.")
]
SHOWN_FAILURES = 10


def predict(
    sheet: Annotated[
        Path | None, Argument(help="A sheet, which needs no targets; or a folder of images or DICOM.")
    ] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="Where the sheet's image paths start.")] = None,
    image: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="Instead of a sheet: one case's image, by modality or view."),
    ] = None,
    model: Model = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .json file. By default, JSON lines are printed.")
    ] = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each view's heatmap and share here.")
    ] = None,
    explain: Annotated[
        str | None, Option(metavar="CLASS", help="The heatmaps' class; by default, the diagnosis.")
    ] = None,
    encoding: Annotated[str, Option(help="Of a text sheet.")] = "utf-8",
) -> None:
    """Diagnose cases and draft their reports. A case that cannot be read fails its row, and the exit code is 2."""
    from mrdf.config.params import validate_params
    from mrdf.inference.inputs import cases_from_sheet
    from mrdf.inference.results import require_replaceable, write_results
    from mrdf.inference.single_case import case_from_files
    from mrdf.registry.registered_predictor import Predictor

    if bool(sheet) == bool(image):
        raise InputError("Give either a sheet or a folder, or one case's files as --image NAME=FILE.")
    if out and out.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--out must end in .csv or .json, not {out.name}.")
    if out:
        _require_no_sheet(out, sheet)
        require_replaceable(out)
    if explain and not heatmaps:
        raise InputError("--explain chooses the class for --heatmaps DIR, which is missing.")
    validate_params({"data": {"encoding": encoding}}, "--encoding")
    predictor = Predictor(model)
    if explain:
        predictor.class_number(explain)
    if sheet:
        cases = cases_from_sheet(predictor.manifest, sheet, images, encoding)
    else:
        cases = [case_from_files(predictor.manifest, _files(image or []), "case")]
    failed = flagged = refused = 0

    def predictions() -> Iterator[Prediction]:
        nonlocal failed, flagged, refused
        results = progress(predictor.predict_cases(cases), "Predicting", len(cases))
        for number, (prediction, encoded) in enumerate(results, start=1):
            failed, flagged = failed + bool(prediction.error), flagged + prediction.needs_review
            refused += not (prediction.gradable or prediction.error)
            if prediction.error and failed <= SHOWN_FAILURES:
                say(f"Error: {f'{sheet}, ' if sheet else ''}case {prediction.case_id!r}: {prediction.error}")
            if heatmaps and encoded:
                _write_heatmaps(
                    heatmaps / f"{number}-{_file_name(prediction.case_id)}", predictor.evidence(encoded, explain)
                )
            yield prediction

    if out:
        write_results(out, predictions(), predictor.schema)
    else:
        for prediction in predictions():
            os.write(1, json.dumps(prediction.as_row(predictor.schema), ensure_ascii=False).encode() + b"\n")
    say(
        f"{predictor.version}: {len(cases):,} cases; {flagged:,} need review, of which {failed:,} failed and "
        f"{refused:,} could not be graded"
    )
    if failed:
        raise Exit(2)


def _require_no_sheet(out: Path, sheet: Path | None) -> None:
    from mrdf.config.params import PARAMS_FILE, load_params

    if sheet and out.resolve() == sheet.resolve():
        raise InputError(f"--out would overwrite the sheet {sheet}. Give another file.")
    pattern = load_params().data.sheet if PARAMS_FILE.exists() else None
    if pattern and out.resolve().match(str(Path(pattern).expanduser().resolve())):
        raise InputError(
            f"--out {out} matches data.sheet, {pattern}, so it would overwrite or join the training data. Give "
            f"another file."
        )


def _files(given: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for pair in given:
        name, equals, path = pair.partition("=")
        if not equals:
            raise InputError(f"--image takes NAME=FILE, such as cfp=eye.jpg, not {pair!r}.")
        files.setdefault(name, []).append(path)
    return files


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)[:60]


def _write_heatmaps(folder: Path, explanation: Explanation) -> None:
    from mrdf.core.files import write_json

    shares = {
        "views": {view.name: view.share for view in explanation.views},
        "modalities": explanation.modality_shares,
    }
    write_json(folder / "shares.json", {"class": explanation.class_name, **shares})
    for view in explanation.views:
        view.overlay().save(folder / f"{_file_name(view.name)}.png")


def serve(
    model: Model = None,
    host: Annotated[str, Option(help="Beyond loopback, the environment must hold MRDF_TOKEN.")] = "127.0.0.1",
    port: int = 8000,
    worklist: Annotated[
        Path | None, Option(metavar="SHEET|DIR", help="Cases for the reading room: a sheet, or DICOM or images.")
    ] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="Where the worklist's image paths start.")] = None,
    encoding: Annotated[str, Option(help="Of a worklist's text sheet.")] = "utf-8",
    record: Annotated[
        bool, Option("--record", help="Keep answers, decisions and their images in records/, for retraining.")
    ] = False,
) -> None:
    """Serve predictions and the reading room over HTTP, following the champion."""
    from mrdf.config.params import validate_params
    from mrdf.service.server import serve_forever
    from mrdf.service.worklist import Source

    if images and not worklist:
        raise InputError("--images says where the paths of --worklist SHEET start, which is missing.")
    validate_params({"data": {"encoding": encoding}}, "--encoding")
    source = Source(worklist, images, encoding) if worklist else None
    serve_forever(model, host, port, os.environ.get("MRDF_TOKEN") or None, record, source)


def monitor() -> None:
    """Write a page of what was served, week by week, against training and against the doctors' decisions."""
    from mrdf.study.monitor_page import write_monitor

    if not (report := write_monitor()):
        raise InputError("Nothing is recorded in this folder. Run this where `mrdf serve --record` has answered cases.")
    print(printable("\n".join(report.lines())))

"""evaluate. It works in the base install, except for --refit."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mrdf.cli.predict import Model
from mrdf.core.errors import InputError
from mrdf.core.terminal import printable


def evaluate(
    sheet: Annotated[Path, Argument(help="A labelled sheet, wide or long; or a folder with a folder per class.")],
    out: Annotated[Path, Option(metavar="DIR", help="For report.html, predictions.csv and metrics.json.")],
    images: Annotated[Path | None, Option(metavar="DIR", help="Where the sheet's image paths start.")] = None,
    model: Model = None,
    by: Annotated[list[str] | None, Option(metavar="COL", help="Break the results down; numbers by range.")] = None,
    refit: Annotated[
        bool, Option("--refit", help="Refit calibration and operating point on half the patients; score the others.")
    ] = False,
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="The labels. Repeat it for further targets, in their order.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="COL[,COL...]", help="One list column, or 0/1 columns.")] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="THEIRS=OURS", help="A class of the sheet, and the model's name for it.")
    ] = None,
    case: Annotated[str | None, Option(metavar="COL", help="The case's id.")] = None,
    patient: Annotated[str | None, Option(metavar="COL", help="The patient's id.")] = None,
    modality: Annotated[
        list[str] | None, Option(metavar="NAME=COL[,COL...]", help="A modality's columns, in the model's order.")
    ] = None,
    path: Annotated[str | None, Option(metavar="COL", help="A long sheet's images.")] = None,
    other_patients: Annotated[
        bool, Option("--other-patients", help="The ids are another site's: match the training set by images alone.")
    ] = False,
    encoding: Annotated[str, Option(help="Of a text sheet.")] = "utf-8",
) -> None:
    """Score a model on labelled cases that it was not trained on, and write the study's page for them."""
    from mrdf.config.params import PARAMS_FILE, Params, load_params, validate_params
    from mrdf.evaluation.scoring import score
    from mrdf.inference.labelled_sheet import clean_reports, read_labelled
    from mrdf.registry.registered_predictor import Predictor
    from mrdf.workflow import external_validation as external

    if refit:
        from mrdf.workflow.site_refit import describe_bundle, refit_bundle, register
    # With --labels as the diagnosis, every --label is a further target.
    first, *others = [None, *(label or ())] if labels or not label else label
    modalities = {name.lower(): columns.split(",") for name, columns in _pairs(modality, "--modality").items()}
    columns: dict[str, Any] = {"case": case, "patient": patient, "modalities": modalities, "path": path}
    columns |= {"label": first, "labels": labels.split(",") if labels else [], "groups": list(dict.fromkeys(by or ()))}
    given = validate_params({"data": {"encoding": encoding, "columns": columns}}, "The options").data.columns
    given.other_labels = [name or "" for name in others]
    external.require_own_folder(out)
    params, predictor = load_params() if PARAMS_FILE.exists() else Params(), Predictor(model)
    renames = params.data.rename_classes | _pairs(rename, "--rename")
    for name in _pairs(rename, "--rename").values():
        predictor.class_number(name)
    labelled = read_labelled(predictor.manifest, sheet, images, given, encoding)
    clean_reports(labelled, params.reports.remove)
    site, parent = external.Site.screen(labelled, predictor, renames, not other_patients), predictor.manifest.id
    if refit:
        fitted, before = refit_bundle(site, predictor, out / external.BUNDLE)
        predictor = Predictor(out / external.BUNDLE)
    results = site.predict(predictor)
    study = external.validate(site, predictor, results, given.groups, params.evaluation)
    if refit:
        study.before_refit = score(site.tabulate(before, predictor.schema), study.cases, study.resamples)
        describe_bundle(predictor, len(fitted), study.scores)
    external.write_validation(out, study, site, results, predictor)
    print(printable("\n".join([*study.opening(), *study.alerts(), *labelled.notes])))
    print(printable(f"The validation is in {out / external.PAGE}."))
    if refit and (number := register(params, site, predictor.folder, parent, fitted)):
        print(f"The refitted model is version {number}. `mrdf promote {number}` judges it on this site's cases.")
    elif refit:
        print(printable(f"The refitted model is in {predictor.folder}. Only its parent's workspace can register it."))


def _pairs(given: list[str] | None, option: str) -> dict[str, Any]:
    pairs = [[part.strip() for part in text.rsplit("=", 1)] for text in given or ()]
    for pair in pairs:
        if len(pair) < 2 or not all(pair):
            raise InputError(f"{option} takes two names with = between them, not {'='.join(pair)!r}.")
    return {pair[0]: pair[1] for pair in pairs}

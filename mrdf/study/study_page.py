"""report.html, with or without single cases, and its tables and figures as files."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mrdf.config.preparation_params import ImageParams
from mrdf.core.errors import InputError
from mrdf.core.files import read_json, write_csv, write_json, write_text
from mrdf.core.html import data_uri, render
from mrdf.data.case import Case
from mrdf.data.images.prepare import prepare
from mrdf.evaluation.draft_metrics import worst_drafts
from mrdf.study.assessment import Assessment
from mrdf.study.single_cases import worst_errors

SHOWN_ERRORS, SHOWN_DRAFTS = 8, 12
# Enough to enlarge, whatever size the model sees.
SHOWN_SIDE = 768


def aggregate_page(study: Assessment) -> str:
    return _page(study, errors=[], drafts=[])


def full_page(study: Assessment, images: ImageParams) -> str:
    """The study's cases must have their images' paths."""
    predictions, cases, images = study.predictions, study.cases, images.model_copy(update={"size": SHOWN_SIDE})
    errors = [(error, list(_pictures(error.case, images))) for error in worst_errors(predictions, cases, SHOWN_ERRORS)]
    drafts = worst_drafts(predictions, cases, SHOWN_DRAFTS) if predictions.schema.reports else []
    return _page(study, errors=errors, drafts=drafts)


def write_files(study: Assessment, tables: Path, figures: Path) -> None:
    sections, plots = study.sections(), [plot for chapter in study.chapters for plot in chapter.plots]
    _remove_stale(tables, [section.name for section in sections], ("csv", "tex"))
    for section in sections:
        write_csv(tables / f"{section.name}.csv", section.table.header, section.table.rows)
        write_text(tables / f"{section.name}.tex", section.table.latex())
    _remove_stale(figures, [plot.name for plot in plots], ("csv", "svg", "pdf"))
    for plot in plots:
        plot.save(figures)


def _remove_stale(folder: Path, names: list[str], suffixes: tuple[str, ...]) -> None:
    """People keep their own files in these folders, so only what was written here before is ever deleted."""
    index = folder / ".written.json"
    for stale in set(read_json(index) if index.exists() else ()) - set(names):
        for suffix in suffixes:
            (folder / f"{stale}.{suffix}").unlink(missing_ok=True)
    write_json(index, names)


def _page(study: Assessment, **single_cases: Any) -> str:
    stamp = f"{date.today().isoformat()}. Model {study.model}. MRDF {version('mrdf')}."
    return render("study.html", study=study, synthetic=study.synthetic, stamp=stamp, **single_cases)


def _pictures(case: Case, images: ImageParams) -> Iterator[tuple[str, str]]:
    """Prepared as for the model, which also blanks a name that is burnt into a corner."""
    for modality, views in case.views.items():
        for slot, view in enumerate(views, start=1):
            with suppress(InputError):
                if view:
                    yield f"{modality} {slot}", data_uri(prepare(view.source, modality, images, view.frame).pixels)

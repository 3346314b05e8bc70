"""Run the checks, and stop on any error. Images are decoded here, once, since checking them needs that."""

from dataclasses import replace

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_csv, write_text
from mrdf.core.terminal import say
from mrdf.data.checked import CheckedCases
from mrdf.data.checks.inspection import Inspection
from mrdf.data.images.image_store import ImageStore
from mrdf.data.screening import check_screening
from mrdf.data.sheets.layout import require_learnable
from mrdf.study.checks_page import checks_page
from mrdf.workflow.stages.ingest import SheetStamp, read_data, sheet_digest


def run(params: Params) -> None:
    stamp = SheetStamp.load(paths.SHEET)
    sheet = read_data(params, stamp.last_review)
    # Otherwise DVC would keep this result as that of other data.
    if sheet_digest(sheet) != stamp.digest:
        raise InputError("The sheet or its images changed after the ingest stage read them. Run it again.")
    inspection = Inspection(sheet, params, ImageStore(paths.CACHE, params.images), stamp.expected_classes)
    rows = (
        (case_id, finding.outcome, finding.rule.kind, *problem) for case_id, finding, problem in inspection.log.left_out
    )
    write_csv(paths.LEFT_OUT, ["case_id", "outcome", "kind", "sheet", "row", "column", "reason"], rows)
    checked = accept(inspection, params)
    say("\n".join(inspection.summary.lines()))
    checked.save(paths.CHECKED)
    inspection.summary.save(paths.DATA_SUMMARY)


def accept(inspection: Inspection, params: Params) -> CheckedCases:
    """Show what was found, and refuse data that cannot be trained on."""
    write_text(paths.CHECKS_PAGE, checks_page(inspection))
    for finding in inspection.findings:
        say("\n".join(finding.lines()))
    if inspection.errors:
        raise InputError(f"The data has {inspection.errors:,} errors. See {paths.CHECKS_PAGE}.")
    held_back, limit = inspection.summary.held_back_cases, params.schedule.max_held_back
    if held_back > limit * (held_back + len(inspection.cases)):
        raise InputError(f"{held_back:,} cases are not ready, more than the {limit:.0%} of schedule.max_held_back.")
    layout = inspection.layout
    require_learnable(inspection.sheet, layout, params.evaluation.grades)
    check_screening(layout, params.evaluation)
    cases = [replace(case, views={name: case.views[name] for name in layout.views}) for case in inspection.cases]
    return CheckedCases(columns=inspection.model_columns, layout=layout, cases=cases)

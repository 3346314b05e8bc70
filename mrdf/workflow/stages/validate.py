"""Run the checks, and stop on any error. Images are decoded here, once, since checking them needs that."""

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_text
from mrdf.core.terminal import say
from mrdf.data.checks.findings import problem_lines
from mrdf.data.checks.inspection import Checked, check_sheet
from mrdf.data.images.image_store import ImageStore
from mrdf.data.sheets.join import CheckedCases
from mrdf.data.sheets.reader import Sheet
from mrdf.study.checks_page import checks_page


def run(params: Params) -> None:
    sheet = Sheet.load(paths.SHEET)
    checked = validate(sheet, params)
    say("\n".join(checked.summary.lines()))
    CheckedCases(columns=sheet.columns, cases=checked.cases).save(paths.CHECKED)
    checked.summary.save(paths.DATA_SUMMARY)


def validate(sheet: Sheet, params: Params) -> Checked:
    store = ImageStore(paths.CACHE, params.images)
    checked = check_sheet(sheet, params, store)
    write_text(paths.CHECKS_PAGE, checks_page(checked, store))
    for line in problem_lines(checked.problems):
        say(line)
    if checked.errors:
        raise InputError(f"The data has {checked.errors:,} errors. All of them are listed in {paths.CHECKS_PAGE}.")
    held_back, limit = checked.summary.held_back_cases, params.schedule.max_held_back
    if held_back > limit * (held_back + len(checked.cases)):
        raise InputError(f"{held_back:,} cases are not ready, more than the {limit:.0%} of schedule.max_held_back.")
    if len(classes := checked.summary.label_counts) < (1 if sheet.columns.labels else 2):
        raise InputError(f"Training needs two classes or more, and the data has: {', '.join(classes) or 'none'}.")
    return checked

"""What each check says when it fails."""

from typing import NamedTuple

from mrdf.data.sheets.table_files import NOT_CALCULATED


class Rule(NamedTuple):
    kind: str
    """Its key in data.on_problem, if it has one."""
    message: str
    """A template: {0} is the case or the view at fault, and the rest are the check's details."""
    remedy: str
    action: str = "stop"


READING = Rule("columns", "{1}", "data.columns in params.yaml says which columns are read, and how.", "keep")
ERROR_CELL = Rule(
    "error_cell",
    "the cell holds the spreadsheet error {1}",
    f"Correct or empty it. {NOT_CALCULATED} is a formula with no stored value: save the file from a spreadsheet.",
)

BLANK_CASE_ID = Rule("no_patient", "the case id is blank", "Fill it in on every row.")
ROUNDED_ID = Rule(
    "no_patient", "the id {1!r} was rounded by a spreadsheet", "Export the ids again, into a column formatted as text."
)
REPEATED_CASE = Rule(
    "conflict",
    "case id {0.id!r} is repeated",
    "Give each examination its own case id. If the rows are two eyes, use --by-eye (data.columns.by_eye). "
    "To correct a case, edit its row, or repeat the row in a later sheet.",
)
REPEATED_IMAGE = Rule("conflict", "image {1!r} of case id {0.id!r} is repeated", "Remove one of the rows.")
ROWS_DISAGREE = Rule(
    "conflict",
    "conflicting values in the rows of case {0.id!r}: {1}",
    "Make the rows of a case agree. If they are two eyes, use --by-eye (data.columns.by_eye).",
)
TARGET_DIFFERS = ROWS_DISAGREE._replace(
    kind="target_differs",
    remedy="The case has no label for that target, and trains the others. To learn it of each image, make each a case.",
    action="keep",
)
BLANK_MODALITY = Rule("conflict", "the modality is blank", "Fill it in.")
UNREADABLE_LABEL = Rule(
    "no_label",
    "cannot be read as a label: {1!r}",
    "A 0/1 column needs 0 or 1, and 0/1 vectors need one length. For several labels in one cell use --labels "
    f"(data.columns.labels). {NOT_CALCULATED} is a formula with no stored value: save the file from a spreadsheet.",
)

MISSING_IMAGE = Rule(
    "missing_image",
    "the image {0.cell!r} {0.fault}",
    "Correct the path or data.images (--images), or empty the cell if the view was not taken.",
)
UNREADABLE_IMAGE = Rule("unreadable_image", "{0.cell!r} {1}", "Export it again.")
BLANK_IMAGE = Rule("blank_image", "{0.cell!r} is blank", "Replace it, or empty the cell.")
COLOUR_IN_GREY = Rule(
    "colour_in_grey",
    "{0.cell!r} is a colour photo, but {0.modality} is a grey modality",
    "Check whether two columns were swapped.",
)
IDENTICAL_IMAGES = Rule(
    "identical_images",
    "{0.cell!r} is identical to another patient's image ({1.name})",
    "Check whose it is. Meanwhile the two are kept on one side of every split.",
    "keep",
)

BLANK_PATIENT_ID = Rule("no_patient", "the patient id is blank", "Fill it in.")
NO_LABEL = Rule(
    "no_label",
    "the label of case {0.id!r} is empty",
    "Fill it in. A healthy eye needs a label of its own, such as `normal`.",
)
NO_IMAGE = Rule("no_image", "case {0.id!r} has no image", "Add one.")
PATIENT_SPELLING = Rule(
    "patient_spelling",
    "patient {0.patient_id!r} is also written {1!r}",
    "They are taken as one patient. If they are two, give them clearly different ids.",
    "keep",
)
UNKNOWN_SPLIT = Rule("conflict", "the split is {0.split!r}", "Write train, val or test.")
BOTH_SIDES = Rule(
    "conflict",
    "patient {0.patient_id!r} is on both sides of the split: {1}",
    "Put all of a patient's cases on one side, or remove the column to have folds made.",
)
OVERSIZED_REPORT = Rule(
    "oversized_report",
    "the report has {1:,} characters, and the median report {2:,}",
    "Shorten it. Something else may have been pasted into the cell, and it would outweigh the others in training.",
)
LONG_REPORT = Rule(
    "long_report",
    "the report has {1} sentences, and training would cut it to {2}",
    "Set reports.max_sentences to null to size the limit from the data.",
    "keep",
)

UNKNOWN_CLASS = Rule(
    "unknown_class",
    "the champion has no class {1!r}, and it has {2} patients of the {4} that a new class needs",
    "Correct the label if it is a slip, or map it in data.rename_classes. `dvc repro` by hand takes the class now.",
)
NEW_CLASS = Rule(
    "new_class",
    "class {1!r} is new, and is taken in with its {2} patients",
    "If it is another name for one of the champion's classes, map it in data.rename_classes.",
    "keep",
)
LONE_CLASS = Rule(
    "lone_class",
    "class {1!r} has one patient, too few for the folds: it cannot be both learned and scored",
    "Correct the label if it is a slip, or merge it into another class.",
)
LONE_MODALITY = Rule(
    "lone_class",
    "modality {1!r} has {2} of {3} patients. The others are: {4}",
    "Correct it if it is a slip. Otherwise the model gets a modality that it cannot learn.",
)
UNKNOWN_EYE = Rule(
    "no_label",
    "{1}",
    "Add an `eye` column (--eye), or give each eye an image column of its own, such as cfp_left and cfp_right.",
)
COMBINED_CLASS = Rule(
    "combined_class",
    "{1!r} lists other classes, but this column holds one class a case",
    "Read the column as a list with --labels (data.columns.labels), or give the combination its own name.",
)
SMALL_CLASS = Rule(
    "small_class",
    "class {1!r} has {2} patients, too few for {3} folds",
    "Some folds will not score it. Merge it into another class, or use fewer split.folds.",
    "keep",
)

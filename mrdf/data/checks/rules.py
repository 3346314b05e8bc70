"""The checks, as Great Expectations suites over four frames: rows, images, cases and classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig

from mrdf.data.checks.findings import Problem
from mrdf.data.names import MANGLED_NUMBER


@dataclass
class Rule:
    """`column`, `message` and `mend` are templates over the failing row of the frame."""

    kind: str
    expectation: gxe.Expectation
    column: str
    message: str
    mend: str
    warning: bool = False


def _given(column: str) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToNotBeNull(column=column)


def _absent(column: str) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeNull(column=column)


def _false(column: str) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=[False])


def _between(column: str, least: int | None = None, most: int | None = None) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeBetween(column=column, min_value=least, max_value=most)


def row_rules() -> list[Rule]:
    mangled = [
        Rule(
            "no_patient",
            gxe.ExpectColumnValuesToNotMatchRegex(column=f"{role}_id", regex=MANGLED_NUMBER),
            f"{{{role}_column}}",
            f"the id {{{role}_id!r}} was rounded by a spreadsheet",
            "Export the ids again, into a column formatted as text.",
        )
        for role in ("case", "patient")
    ]
    return [
        Rule(
            "no_patient",
            _given("case_id"),
            "{case_column}",
            "the case id is blank",
            "Fill it in on every row.",
        ),
        *mangled,
        Rule(
            "conflict",
            gxe.ExpectColumnValuesToBeUnique(column="once"),
            "{once_column}",
            "{once} is repeated",
            "Remove the repeated row, or give each examination its own case id.",
        ),
        Rule(
            "conflict",
            _absent("differs"),
            "{differs_column}",
            "conflicting values in the rows of case {case_id!r}: {differs}",
            "Make the rows of a case agree.",
        ),
        Rule(
            "no_label",
            _absent("label_fault"),
            "{label_column}",
            "cannot be read as a label: {label_fault}",
            "A 0/1 column needs 0 or 1. For several labels in one cell use --labels (data.columns.labels).",
        ),
        Rule("conflict", _false("no_modality"), "{modality_column}", "the modality is blank", "Fill it in."),
    ]


def image_rules() -> list[Rule]:
    return [
        Rule(
            "missing_image",
            _absent("missing"),
            "{column}",
            "the image {cell!r} {missing}",
            "Correct the path or data.images (--images), or empty the cell if the view was not taken.",
        ),
        Rule("unreadable_image", _absent("unreadable"), "{column}", "{cell!r} {unreadable}", "Export it again."),
        Rule("blank_image", _false("blank"), "{column}", "{cell!r} is blank", "Replace it, or empty the cell."),
        Rule(
            "colour_in_grey",
            _false("colour_in_grey"),
            "{column}",
            "{cell!r} is a colour photo, but {modality} is a grey modality",
            "Check whether two columns were swapped.",
        ),
        Rule(
            "identical_images",
            _absent("twin"),
            "{column}",
            "{cell!r} is identical to another patient's image, {twin}",
            "Check whose it is. Meanwhile the two are kept on one side of every split.",
            warning=True,
        ),
    ]


def case_rules(has_split: bool, max_sentences: int | None) -> list[Rule]:
    rules = [
        Rule("no_patient", _given("patient_id"), "{patient_column}", "the patient id is blank", "Fill it in."),
        Rule(
            "no_label",
            _given("labelled"),
            "{label_column}",
            "the label of case {case_id!r} is empty",
            "Fill it in. A healthy eye needs a label of its own, such as `normal`.",
        ),
        Rule("no_image", _between("images", 1), "{image_column}", "case {case_id!r} has no image", "Add one."),
        Rule(
            "patient_spelling",
            _absent("other_spelling"),
            "{patient_column}",
            "patient {patient_id!r} is also written {other_spelling!r}",
            "They are taken as one patient. If they are two, give them clearly different ids.",
            warning=True,
        ),
    ]
    if has_split:
        rules += [
            Rule(
                "conflict",
                gxe.ExpectColumnValuesToBeInSet(column="split", value_set=["train", "val", "test"]),
                "{split_column}",
                "the split is {split!r}",
                "Write train, val or test.",
            ),
            Rule(
                "conflict",
                _absent("sides"),
                "{split_column}",
                "patient {patient_id!r} is on both sides of the split: {sides}",
                "Put all of a patient's cases on one side, or remove the column to have folds made.",
            ),
        ]
    if max_sentences:
        rules.append(
            Rule(
                "long_report",
                _between("sentences", most=max_sentences),
                "{report_column}",
                f"the report has {{sentences}} sentences, and training would cut it to {max_sentences}",
                "Set reports.max_sentences to null to size the limit from the data.",
                warning=True,
            )
        )
    return rules


def class_rules(folds: int) -> list[Rule]:
    return [
        Rule(
            "unknown_class",
            _false("unknown"),
            "{label_column}",
            "the champion has no class {name!r}",
            "Correct the label if it is a slip. To add the class, run `dvc repro` and `mrdf promote` by hand.",
        ),
        Rule(
            "lone_class",
            _between("patients", 2),
            "{label_column}",
            "class {name!r} has one patient, too few for the folds: it cannot be both learned and scored",
            "Correct the label if it is a slip, or merge it into another class.",
        ),
        Rule(
            "combined_class",
            _false("combined"),
            "{label_column}",
            "{name!r} lists other classes, but this column holds one class a case",
            "Read the column as a list with --labels (data.columns.labels), or give the combination its own name.",
        ),
        Rule(
            "small_class",
            _between("patients_if_several", folds),
            "{label_column}",
            f"class {{name!r}} has {{patients}} patients, too few for {folds} folds",
            "Some folds will not score it. Merge it into another class, or use fewer split.folds.",
            warning=True,
        ),
    ]


def broken_rules(frame: pd.DataFrame, rules: list[Rule]) -> Iterator[tuple[int, Problem]]:
    """Each failing row's place in `frame`, with its problem."""
    if frame.empty:
        return
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("sheet").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    for number, rule in enumerate(rules):
        rule.expectation.meta = {"rule": number}
    suite = gx.ExpectationSuite("checks", expectations=[rule.expectation for rule in rules])
    for outcome in batch.validate(suite, result_format="COMPLETE").results:
        if outcome.success:
            continue
        assert outcome.expectation_config
        rule = rules[outcome.expectation_config.meta["rule"]]
        if "unexpected_index_list" not in outcome.result:
            raise RuntimeError(f"The {rule.kind} check could not run: {outcome.exception_info}")
        places = outcome.result["unexpected_index_list"]
        for place, row in zip(places, frame.loc[places].to_dict("records"), strict=True):
            column, message = (template.format_map(row) for template in (rule.column, rule.message))
            action = "keep" if rule.warning else "stop"
            yield place, Problem(rule.kind, row["sheet"], row["row"], column, message, rule.mend, action)

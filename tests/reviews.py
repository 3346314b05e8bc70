"""Reviews in the records of the workspace here, as the service writes them."""

from mrdf.core import paths
from mrdf.data.case import Case, View
from mrdf.data.records import Records, content_digest
from mrdf.data.review import Answer, Decision, ServedModel
from tests.helpers import schema_of


def record_review(case_id, image, answered, decided, patient="", report="A draft.", model="mrdf/1", target="label"):
    """`decided` is None for an ungradable case."""
    records, view = Records(paths.RECORDS), View("cfp", str(image), column="cfp", cell=str(image))
    view.digest = content_digest(view)
    answer = Answer(model=model, bundle="b", labels={target: [answered]}, probabilities={}, report="A draft.")
    key = records.add_answer(
        Case(case_id, {"cfp": [view]}, patient), answer, ServedModel(bundle="b", layout=schema_of())
    )
    decision = Decision(
        reviewer="R", labels={target: [decided]} if decided else {}, report=report, ungradable=not decided
    )
    records.add_decision(key, "b", decision, 0, [view])

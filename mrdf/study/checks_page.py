"""results/checks.html: the problems, and a contact sheet of what the model will see."""

from mrdf.core.html import data_uri, render
from mrdf.data.checks.inspection import Inspection
from mrdf.data.views import sampled

CONTACT_CASES = 24


def checks_page(inspection: Inspection) -> str:
    store, contact = inspection.store, []
    for case in filter(None, sampled(inspection.cases, CONTACT_CASES)):
        views = [
            (f"{modality} {slot}", data_uri(store.pixels(view)))
            for modality, slots in case.views.items()
            for slot, view in enumerate(slots, start=1)
            if view and store.key(view) in store.rows
        ]
        contact.append((case, views))
    return render("checks.html", inspection=inspection, contact=contact, synthetic=inspection.summary.synthetic)

"""results/checks.html: every problem, and a contact sheet of what the model will see."""

from mrdf.core.html import data_uri, render
from mrdf.data.checks.findings import by_mend
from mrdf.data.checks.inspection import Checked
from mrdf.data.images.image_store import ImageStore
from mrdf.data.views import sampled

CONTACT_CASES = 24


def checks_page(checked: Checked, store: ImageStore) -> str:
    pixels = store.array() if store.rows else None
    contact = []
    for case in filter(None, sampled(checked.cases, CONTACT_CASES)):
        views = [
            (f"{modality} {slot}", data_uri(pixels[store.rows[store.key(picture)]]))
            for modality, pictures in case.views.items()
            for slot, picture in enumerate(pictures, start=1)
            if picture and pixels is not None and store.key(picture) in store.rows
        ]
        contact.append((case, views))
    groups = by_mend(checked.problems)[::-1]
    return render("checks.html", checked=checked, groups=groups, contact=contact, synthetic=checked.summary.synthetic)

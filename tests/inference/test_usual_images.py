import numpy as np
from PIL import Image

from mrdf.inference.single_case import case_from_files
from mrdf.inference.usual_images import with_site_images


def test_a_refit_makes_a_sites_camera_and_views_the_usual_ones(predictor, case_files, monkeypatch):
    def at_site(number):
        tinted = np.asarray(Image.open(case_files(number)["cfp"])) * np.array([1, 1.5, 0.3])
        return {"cfp": tinted.clip(0, 255).astype(np.uint8)}

    def doubts():
        reasons = [reason for n in range(20, 30) for reason in predictor.predict(at_site(n)).review_reasons]
        return sum(reason.startswith(("unlike", "views missing")) for reason in reasons)

    home, before = predictor.manifest, doubts()
    site = with_site_images(home, [case_from_files(home, at_site(n), str(n)) for n in range(20)])
    monkeypatch.setattr(predictor, "manifest", site)
    assert before >= 18 and doubts() <= 1
    assert site.quality_limits == home.quality_limits and site.ood_detectors["ffa"] == home.ood_detectors["ffa"]

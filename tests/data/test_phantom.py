import numpy as np
from PIL import Image

from mrdf.config.data_params import PhantomParams
from mrdf.core.files import read_json
from mrdf.data.phantom import Lesion, describe, write_phantom


def labels(*planted):
    return describe([Lesion(kind, view, 0.5, 0.5, 0.1) for kind, view in planted])[0]


def test_some_labels_need_both_modalities_and_some_several_views():
    assert labels(("haemorrhage", "cfp")) == labels(("ischemia", "ffa_1")) == ["normal"]
    assert labels(("leakage", "ffa_3")) == ["leakage"]
    assert labels(("haemorrhage", "cfp"), ("leakage", "ffa_3")) == ["leakage", "retinopathy"]
    assert labels(("ischemia", "ffa_1"), ("ischemia", "ffa_4")) == ["ischemia"]


def test_lesions_are_drawn_where_they_are_recorded_at_any_size(tmp_path):
    write_phantom(tmp_path, PhantomParams(cases=10, size=75))
    leaks = [(name, lesion) for name, lesions in read_json(tmp_path / "lesions.json").items() for lesion in lesions]
    leaks = [(name, lesion) for name, lesion in leaks if lesion["kind"] == "leakage"]
    assert leaks
    for name, leak in leaks:
        pixels = np.asarray(Image.open(tmp_path / "images" / f"{name}-{leak['view']}.jpg"))
        assert pixels.shape == (75, 75)
        assert pixels[int(leak["y"] * 75), int(leak["x"] * 75)] > 200

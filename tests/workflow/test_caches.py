import os

from mrdf.config.params import Params
from mrdf.config.preparation_params import ImageParams
from mrdf.core import paths
from mrdf.data.array_store import INDEX
from mrdf.data.images.image_store import store_name
from mrdf.workflow.caches import prune_caches


def test_only_the_caches_that_a_setting_refers_to_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = Params(model={"frozen_blocks": 6}, candidates={"small": {}, "large": {"images": {"size": 448}}})
    small, large, gone = (store_name(ImageParams(size=size)) for size in (224, 448, 336))
    encoder = params.model.encoder_name
    unwanted = [gone, f"{gone}-{encoder}-a", f"{large}-another-a", f"{large}-{encoder}-older"]
    wanted = [small, large, f"{large}-{encoder}-newer"]
    for age, name in enumerate(unwanted + wanted):
        (paths.CACHE / name).mkdir(parents=True)
        (paths.CACHE / name / INDEX).touch()
        os.utime(paths.CACHE / name / INDEX, (age, age))
    prune_caches(params)
    assert {folder.name for folder in paths.CACHE.iterdir()} == set(wanted)

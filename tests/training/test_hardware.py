import warnings

import pytest
import torch

from mrdf.config.recipe import TrainParams
from mrdf.core.errors import InputError
from mrdf.training.hardware import choose_hardware


def test_a_driver_that_is_too_old_is_not_a_silent_run_on_the_cpu(monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(InputError, match=r"too old.*train\.device"):
        choose_hardware(TrainParams())
    assert choose_hardware(TrainParams(device="cpu")).device.type == "cpu"

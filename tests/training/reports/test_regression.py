import numpy as np
import pytest
from sklearn.linear_model import Ridge

from mrdf.training.reports import regression
from mrdf.training.reports.regression import fit_term_ridge


@pytest.mark.parametrize("width", [5, 60])
def test_errors_are_those_of_a_refit_without_the_patient(width, monkeypatch):
    monkeypatch.setattr(regression, "PENALTIES", np.array([3.0]))
    rng, patients = np.random.default_rng(0), np.arange(24) * 2 // 5
    features, terms = rng.normal(size=(24, width)) / width**0.5, rng.normal(size=(24, 4))
    ridge = fit_term_ridge(features, terms, np.ones((24, 1)), patients)
    for patient in set(patients):
        out = patients == patient
        expected = terms[out] - Ridge(3).fit(features[~out], terms[~out]).predict(features[out])
        assert ridge.errors[out] @ ridge.components == pytest.approx(expected, abs=0.02)
    assert ridge.weights @ ridge.components == pytest.approx(Ridge(3).fit(features, terms).coef_.T, abs=1e-4)

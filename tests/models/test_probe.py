import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from mrdf.models import probe
from mrdf.models.probe import RIDGE_ALPHA, Probes, RidgeProbe
from tests.helpers import schema_of


def test_the_scores_are_those_of_a_ridge_fitted_without_the_patient():
    rng = np.random.default_rng(0)
    statistics, truth = rng.normal(5, 2, (30, 1, 5, 4)).astype(np.float32), rng.random((30, 2)) < 0.4
    ridge = RidgeProbe(1, 4, 2)
    scores = ridge.fit(statistics, schema_of(multi_label=True), truth, np.ones_like(truth), np.arange(30) // 3)
    features = ((statistics - statistics.mean(0)) / statistics.std(0)).reshape(30, -1) / np.sqrt(20)
    features, targets = np.column_stack([features, np.ones(30)]), (truth - truth.mean(0)) / truth.std(0)
    reference = Ridge(RIDGE_ALPHA, fit_intercept=False)
    assert scores[:3] == pytest.approx(reference.fit(features[3:], targets[3:]).predict(features[:3]), abs=1e-4)
    whole = reference.fit(features, targets).predict(features)
    assert ridge(torch.from_numpy(statistics)).numpy() == pytest.approx(whole, abs=1e-4)


def test_past_the_limit_the_ridge_takes_a_sample_and_streams_the_rest(monkeypatch):
    monkeypatch.setattr(probe, "MAX_RIDGE_CASES", 60)
    # The second class came only after the first hundred patients.
    truth = np.eye(2, dtype=bool)[np.repeat([0, 1], 100)]
    statistics = (np.random.default_rng(0).normal(size=(200, 1, 5, 4)) + 2 * truth[:, 1, None, None, None]).astype(
        np.float32
    )
    monkeypatch.setattr(probe, "CASES_AT_ONCE", 50)

    class Streamed:
        def __getitem__(self, rows):
            assert len(rows) <= 60
            return statistics[rows]

    scores = RidgeProbe(1, 4, 2).fit(Streamed(), schema_of(), truth, np.ones_like(truth), np.arange(200))
    assert (scores.argmax(1) == truth.argmax(1)).mean() > 0.95


def test_a_modality_that_comes_alone_gets_its_own_regression():
    probes = Probes(schema_of({"cfp": 1, "ffa": 1}, 1), 1, 1)
    probes.bias[:, 0] = torch.tensor([10.0, 20.0, 30.0])
    present = torch.tensor([[True, False], [False, True], [True, True]])
    assert probes(torch.zeros(3, 2, 1), present)[:, 0].tolist() == [10, 20, 30]

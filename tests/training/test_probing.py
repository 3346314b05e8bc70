from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from mrdf.models.probe import Blend, Probe, statistics
from mrdf.training.probing import RIDGE, _fit_ridge, choose_share


def test_the_scores_are_those_of_a_ridge_fitted_without_the_patient():
    rng = np.random.default_rng(0)
    found, labels, groups = (
        rng.normal(5, 2, (30, 3, 4)).astype(np.float32),
        rng.random((30, 2)) < 0.4,
        np.arange(30) // 3,
    )
    stream = SimpleNamespace(probe=Probe(1, 4, 2))
    scores = _fit_ridge(stream, found, labels, groups)
    features = ((found - found.mean(0)) / found.std(0)).reshape(30, -1) / np.sqrt(12)
    features, targets = np.column_stack([features, np.ones(30)]), (labels - labels.mean(0)) / labels.std(0)
    ridge = Ridge(RIDGE, fit_intercept=False)
    assert scores[:3] == pytest.approx(ridge.fit(features[3:], targets[3:]).predict(features[:3]), abs=1e-4)
    whole = ridge.fit(features, targets).predict(features)
    assert stream.probe(torch.from_numpy(found)).numpy() == pytest.approx(whole, abs=1e-4)


def test_the_patch_that_stands_out_gets_the_credit_and_the_mean_is_kept():
    probe, tokens = Probe(1, 2, 1), torch.zeros(1, 10, 2)
    probe.weight[1:, 0], tokens[0, 4, 0] = 1, 3
    added = probe.by_patch([tokens[:, 1:]], statistics(tokens, 1))[0, :, 0]
    assert added.argmax() == 3 and added.mean().item() == pytest.approx(0, abs=1e-5)


def test_a_modality_that_comes_alone_gets_its_own_map():
    blend = Blend(2, 1)
    blend.bias[:, 0] = torch.tensor([10.0, 20.0, 30.0])
    blend.share.fill_(0.5)
    usable = torch.tensor([[True, False], [False, True], [True, True]])
    assert blend(torch.zeros(3, 1), torch.zeros(3, 2, 1), usable)[:, 0].tolist() == [5, 10, 15]


def test_the_classifiers_say_grows_with_the_cases_and_with_evidence_but_not_for_undoing_the_class_weights():
    truth, weights = np.eye(2, dtype=bool)[np.repeat([0, 1], [180, 20])], np.array([1.0, 9.0])
    probes = np.zeros(truth.shape)

    def share(classifier, cases):
        return choose_share(classifier, probes, truth, weights, multi_label=False, cases=cases)

    assert [share(probes, cases) for cases in (500, 2000, 6000)] == pytest.approx([0.8, 0.5, 0.25])
    assert share(probes + np.log([0.9, 0.1]), 500) > 0.8
    assert share(5.0 * truth, 500) < 0.6 and share(-5.0 * truth, 2000) > 0.95

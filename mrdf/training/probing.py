"""Fitting the probes and their blend, once the rest of the model is trained."""

import numpy as np
import torch

from mrdf.data.splits import linked_groups
from mrdf.models.paper.network import MRDF, Stream
from mrdf.training.calibration import plain_decision
from mrdf.training.hardware import Hardware
from mrdf.training.loader import Feed

# The solve takes memory by the square of the cases.
MOST_CASES = 10_000
# Beside a kernel whose diagonal averages 1.
RIDGE = 1.0
# The scores of neighbouring grades move together, and a stronger penalty hides the differences between them.
LOGISTIC_C = 5.0
# The classifier overfits a small set, and is as good as the probes at about this many cases.
EVEN_AT_CASES = 2000
# How far from that rule of thumb the best share is expected to lie.
SHARE_SPREAD = 0.1


@torch.no_grad()
def fit_probes(model: MRDF, feed: Feed, class_weights: np.ndarray, multi_label: bool, hardware: Hardware) -> np.ndarray:
    """Returns each case's logits from probes that were fitted without its patient."""
    assert model.blend is not None
    labels, groups, classes = feed.labels, linked_groups(feed.cases), feed.labels.shape[1]
    usable = np.stack([(rows >= 0).any(1) for rows in feed.rows], axis=1)
    scores = np.zeros((*usable.shape, classes), np.float32)
    for number, stream in enumerate(model.streams):
        if (own := usable[:, number]).any():
            found = _statistics(stream, feed, feed.rows[number][own], hardware)
            scores[own, number] = _fit_ridge(stream, found, labels[own], groups[own])
    views = [*np.eye(usable.shape[1], dtype=bool), np.ones(usable.shape[1], bool)]
    for number, seen in enumerate(views):
        own = usable @ seen
        weight, bias = _fit_logistic(
            (scores * seen[:, None])[own].reshape(-1, scores[0].size), labels[own], multi_label
        )
        model.blend.weight[number] = torch.from_numpy(weight)
        # The classifier's logits lean this way too, through its loss.
        model.blend.bias[number] = torch.from_numpy(bias + np.log(class_weights))
    return model.blend.logits(*(torch.from_numpy(own).to(hardware.device) for own in (scores, usable))).cpu().numpy()


def choose_share(
    classifier: np.ndarray,
    probes: np.ndarray,
    truth: np.ndarray,
    class_weights: np.ndarray,
    multi_label: bool,
    cases: int,
) -> float:
    """The probes' share: what is usual with this many training cases, moved as far as the validation cases warrant."""
    # Judged without the lean towards rare classes, or a share that undid it would look like a gain.
    decision = plain_decision(class_weights, multi_label)
    decision.offsets = np.log(class_weights).tolist()

    usual = EVEN_AT_CASES / (EVEN_AT_CASES + cases)

    def loss(share: float) -> float:
        surprise = decision.surprise(classifier + share * (probes - classifier), truth)
        return surprise + ((share - usual) / SHARE_SPREAD) ** 2 / 2

    return float(min(np.linspace(0, 1, 101), key=loss))


def _statistics(stream: Stream, feed: Feed, rows: np.ndarray, hardware: Hardware) -> np.ndarray:
    """Each case's mean over its views. Their peaks would mostly tell how many there are."""
    with hardware.autocast():
        chunks = feed.views_at(rows[rows >= 0], hardware.device)
        found = np.concatenate(
            [stream.backbone.statistics(stream.lower(own)[0]).cpu().numpy().copy() for own in chunks]
        )
    counts = (rows >= 0).sum(1)
    return np.add.reduceat(found, counts.cumsum() - counts) / counts[:, None, None].astype(np.float32)


def _fit_ridge(stream: Stream, found: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the scores with each group left out in turn, which one inverse gives exactly."""
    assert stream.probe is not None
    centre, spread = found.mean(0), found.std(0).clip(min=1e-3)
    features = ((found - centre) / spread / np.float32(np.sqrt(centre.size))).reshape(len(found), -1)
    targets = ((labels - labels.mean(0)) / labels.std(0).clip(min=1e-3)).astype(np.float32)
    fitted = groups <= np.sort(groups)[:MOST_CASES][-1]
    known, members = features[fitted], groups[fitted]
    # The 1 stands for an intercept, so that a group that is left out takes its share of the mean with it.
    inverse = np.linalg.inv(known @ known.T + 1 + RIDGE * np.eye(len(known), dtype=np.float32))
    dual = inverse @ targets[fitted]
    weight = known.T @ dual
    scores, left_out = features @ weight, targets[fitted]
    for group in np.unique(members):
        own = np.flatnonzero(members == group)
        left_out[own] -= np.linalg.solve(inverse[np.ix_(own, own)], dual[own])
    scores[fitted] = left_out
    stream.probe.centre.copy_(torch.from_numpy(centre))
    scale = spread[..., None] * np.sqrt(centre.size)
    stream.probe.weight.copy_(torch.from_numpy(weight.reshape(*centre.shape, -1) / scale))
    return scores


def _fit_logistic(scores: np.ndarray, labels: np.ndarray, multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    # A light made-up case of each kind, so that a class that these cases lack still gets its row.
    classes = labels.shape[1]
    extra = np.array([[False] * classes, [True] * classes]) if multi_label else np.eye(classes, dtype=bool)
    weights = np.append(np.ones(len(labels)), np.full(len(extra), 0.1))
    scores, labels = np.pad(scores, ((0, len(extra)), (0, 0))), np.vstack([labels, extra])
    targets = labels.T if multi_label else [labels.argmax(1)]
    models = [LogisticRegression(C=LOGISTIC_C, max_iter=1000).fit(scores, own, weights) for own in targets]
    weight, bias = np.vstack([own.coef_ for own in models]), np.hstack([own.intercept_ for own in models])
    # For two classes scikit-learn gives just the second's lead.
    return (weight, bias) if len(bias) == classes else (np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2)

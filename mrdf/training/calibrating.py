"""From a trained network to its decisions: the probes and their share, the temperature and the thresholds."""

import numpy as np
from torch import nn

from mrdf.config.params import TrainParams
from mrdf.core.terminal import say
from mrdf.inference.decision import Decision
from mrdf.models.paper.network import MRDF
from mrdf.training.calibration import fit_temperature, fit_thresholds, plain_decision
from mrdf.training.hardware import Hardware
from mrdf.training.loader import Feed
from mrdf.training.probing import choose_share, fit_probes


def calibrate(
    model: nn.Module,
    logits: np.ndarray,
    fit: Feed,
    validation: Feed,
    weights: np.ndarray,
    params: TrainParams,
    hardware: Hardware,
) -> tuple[Decision, np.ndarray]:
    """`logits` are the validation cases'. They are returned as the finished model gives them to unseen patients."""
    multi_label = fit.schema.multi_label
    decision, unseen = plain_decision(weights, multi_label), (logits, validation.labels)
    if isinstance(model, MRDF) and model.blend:
        everyone = Feed([*validation.cases, *fit.cases], fit.schema, fit.store)
        unseen = fit_probes(model, everyone, weights, multi_label, hardware), everyone.labels
        probes = unseen[0][: len(validation)]
        share = choose_share(logits, probes, validation.labels, weights, multi_label, len(fit))
        model.blend.share.fill_(share)
        logits = logits + share * (probes - logits)
        say(f"The probes get {share:.0%} of the say")
    decision.temperature = fit_temperature(decision, logits, validation.labels)
    if multi_label and params.tune_thresholds:
        decision.thresholds = fit_thresholds(decision, *unseen)
    return decision, logits

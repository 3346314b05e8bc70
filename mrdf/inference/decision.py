"""From logits to probabilities and diagnoses."""

import numpy as np
from pydantic import BaseModel


class Decision(BaseModel):
    temperature: float = 1.0
    offsets: list[float] | None = None
    """Multi-label only: taken from each logit, to undo the loss's class weights."""
    thresholds: list[float] | None = None
    """Multi-label only. Without them, the most probable class is the diagnosis."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = (logits.astype(np.float64) - (self.offsets or 0)) / self.temperature
        if self.thresholds is None:
            return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        return np.exp(-np.logaddexp(0, -logits))

    def surprise(self, logits: np.ndarray, truth: np.ndarray) -> float:
        """The negative log-likelihood, summed over the cases."""
        probabilities = self.probabilities(logits)
        given = probabilities[truth] if self.thresholds is None else np.where(truth, probabilities, 1 - probabilities)
        return float(-np.log(given.clip(min=1e-12)).sum())

    def diagnoses(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds is None:
            return np.eye(probabilities.shape[-1], dtype=bool)[probabilities.argmax(-1)]
        return probabilities > self.thresholds

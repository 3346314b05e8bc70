"""The state after an epoch, so that a run that is stopped loses little."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from mrdf.core.files import replacing
from mrdf.core.terminal import say
from mrdf.evaluation.run_record import Epoch

# A large model on a small set can take as long to save as to train for an epoch.
SLOW_SAVE_SECONDS, WAIT_IN_SAVES = 0.25, 20


@dataclass
class TrainingState:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: list[Epoch] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def trained_weights(self) -> dict[str, Tensor]:
        """With the buffers, such as a batch norm's statistics."""
        frozen = {name for name, weight in self.model.named_parameters() if not weight.requires_grad}
        return {name: value for name, value in self.model.state_dict().items() if name not in frozen}


@dataclass
class Checkpoint:
    path: Path
    fingerprint: str
    """Of the params, data and code. A checkpoint with another is never resumed."""
    due: float = 0.0

    def save(self, state: TrainingState) -> None:
        if (started := time.monotonic()) < self.due:
            return
        parts = {"weights": state.trained_weights(), "best": state.best}
        parts |= {str(index): values for index, values in state.optimizer.state_dict()["state"].items()}
        tensors = {
            f"{part}/{name}": value.cpu().contiguous() for part, named in parts.items() for name, value in named.items()
        }
        notes = {
            "history": [epoch.model_dump() for epoch in state.history],
            "scaler": state.scaler.state_dict(),
        }
        with replacing(self.path) as scratch:
            save_file(tensors, scratch, {"fingerprint": self.fingerprint, "notes": json.dumps(notes)})
        if (took := time.monotonic() - started) > SLOW_SAVE_SECONDS:
            self.due = time.monotonic() + WAIT_IN_SAVES * took

    def restore(self, state: TrainingState) -> None:
        if not self.path.exists():
            return
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                if file.metadata()["fingerprint"] != self.fingerprint:
                    return
                notes = json.loads(file.metadata()["notes"])
                for key in file.keys():  # noqa: SIM118
                    part, name = key.split("/", 1)
                    parts[part][name] = file.get_tensor(key).clone()
        except SafetensorError:
            say(f"{self.path} is damaged. It was set aside, and training starts again.")
            self.path.replace(self.path.with_suffix(".damaged"))
            return
        state.model.load_state_dict(parts.pop("weights"), strict=False)
        state.best = parts.pop("best", {})
        moments = {int(index): values for index, values in parts.items()}
        state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": moments})
        state.scaler.load_state_dict(notes["scaler"])
        state.history = [Epoch(**epoch) for epoch in notes["history"]]
        say(f"Resuming after epoch {len(state.history)}")

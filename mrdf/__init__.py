"""MRDF: multi-modal, multi-view fundus diagnosis and report drafting."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrdf.registry.registered_predictor import Predictor

__all__ = ["Predictor"]

# Set before any of these libraries is imported; child processes inherit them.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
    MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING="false",
    MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
    DVC_NO_ANALYTICS="1",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
)


def __getattr__(name: str) -> Any:
    if name == "Predictor":
        from mrdf.registry.registered_predictor import Predictor

        return Predictor
    raise AttributeError(name)

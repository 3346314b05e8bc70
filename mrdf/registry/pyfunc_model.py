"""The script that MLflow runs to load a registered model. Versions keep it, so it uses only MRDF's public names."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from mrdf import Predictor


class BundleModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.predictor = Predictor(context.artifacts["bundle"])

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.predictor.predict_frame(model_input)


set_model(BundleModel())

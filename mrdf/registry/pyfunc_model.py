"""The script that MLflow runs to load a registered model."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from mrdf.data.sheets.table_files import Table, cell_text
from mrdf.inference.inputs import cases_from_table
from mrdf.inference.predictor import Predictor


class BundleModel(PythonModel):
    """Takes a frame laid out as the training sheet, with paths absolute or from the working folder."""

    def load_context(self, context: PythonModelContext) -> None:
        self.predictor = Predictor(context.artifacts["bundle"])

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        frame = pd.DataFrame(model_input)
        rows = [["" if pd.isna(value) else cell_text(value) for value in row] for row in frame.itertuples(index=False)]
        table = Table("The input", [str(name).strip() for name in frame.columns], enumerate(rows, start=1))
        results = self.predictor.predict_cases(cases_from_table(self.predictor.manifest, table, Path.cwd()))
        answers = [prediction.as_row(self.predictor.classes) for prediction, _ in results]
        # As floats, a failed row's probabilities would be NaN, which is not JSON.
        return pd.DataFrame(answers, dtype=object if any(answer["error"] for answer in answers) else None)


set_model(BundleModel())

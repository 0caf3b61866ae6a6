"""The code of a logged model. MLflow copies this file, and runs it wherever the model is loaded."""

import sys
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext
from packaging.version import Version


class TunedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # Last on the path, so that it serves only where the package is not installed.
        sys.path.append(context.artifacts["package"])
        from raytune_xgb.errors import Error
        from raytune_xgb.files import locate
        from raytune_xgb.model import Model

        # The harm is done in MLflow's check of the signature, where `predict` cannot see it.
        if Version(mlflow.__version__) < Version("3.17"):
            raise Error(
                f"MLflow {mlflow.__version__} mixes up the rows of a table that has been sorted or "
                "filtered. To use this model, run `pip install 'mlflow-skinny>=3.17'`."
            )
        self.model = Model.load(locate(context.artifacts["model"]))
        self.dates, self.zoned = context.model_config["dates"], context.model_config["zoned"]

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from raytune_xgb.model.spark_times import predict_in_session_zone

        predictions = predict_in_session_zone(self._predict_table, model_input, self.zoned)
        return predictions.to_pandas().set_axis(model_input.index)

    def _predict_table(self, frame: pd.DataFrame) -> pa.Table:
        table = frame.copy(deep=False)
        for name in self.dates:
            # JSON has only text for dates, which a feature with no type cannot convert.
            if pd.api.types.infer_dtype(table[name]) == "string":
                table[name] = pd.to_datetime(table[name], format="ISO8601", utc=True)
        return self.model.predict_table(table)


set_model(TunedModel())

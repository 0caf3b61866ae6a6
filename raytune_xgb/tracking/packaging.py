"""A saved model as an MLflow model. Nothing in it is pickled."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow.pyfunc
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema
from mlflow.utils.logging_utils import suppress_logs

from raytune_xgb.columns import Feature
from raytune_xgb.columns.conversion import NAIVE, ZONED, ColumnType, type_of
from raytune_xgb.files import locate
from raytune_xgb.model import Model
from raytune_xgb.model.unknown import UnknownCategoryWarning

_PACKAGE = Path(__file__).parents[1]
_REQUIREMENTS = ("numpy", "pandas", "pyarrow", "xgboost")
_OUTPUT_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
}
_EXAMPLES: dict[ColumnType | None, str] = {
    **dict.fromkeys(NAIVE, "2000-01-01"),
    **dict.fromkeys(ZONED, "2000-01-01T00:00:00Z"),
    "time": "00:00:00",
    "duration": "0 days",
    "text": "text",
}


@contextmanager
def package_model(files: Mapping[str, bytes], schema: pa.Schema) -> Iterator[str]:
    """Yield a local folder. `files` are a saved model's, and `schema` is its training table's."""
    with TemporaryDirectory() as scratch:
        saved, code, packaged = (Path(scratch, n) for n in ("saved", "raytune_xgb.zip", "mlflow"))
        for name, content in files.items():
            (locate(saved) / name).write(content)
        model = Model.load(locate(saved))
        types = {f.name: f.type or type_of(schema.field(f.name).type) for f in model.inputs}
        dates = [f.name for f in model.inputs if not f.type and types[f.name] in NAIVE + ZONED]
        zoned = [name for name, kind in types.items() if kind in ZONED]
        values = {f.name: _example(f, types[f.name]) for f in model.inputs}
        example = pd.DataFrame([{name: values.get(name, 0.0) for name in model.columns}])
        # One file, where MLflow's `code_paths` would be a request for each module, and would
        # shadow the installed package in every process that loads the model.
        with ZipFile(code, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
            for module in sorted(_PACKAGE.rglob("*.py")):
                archive.write(module, module.relative_to(_PACKAGE.parent))
        with (
            # MLflow predicts the example, whose made-up categories are unknown.
            warnings.catch_warnings(action="ignore", category=UnknownCategoryWarning),
            suppress_logs("mlflow.pyfunc", re.compile("Validating input example")),
            suppress_logs(
                "mlflow.utils.environment", re.compile("Failed to resolve installed pip")
            ),
        ):
            mlflow.pyfunc.save_model(
                str(packaged),
                python_model=str(Path(__file__).with_name("serving.py")),
                artifacts={"model": str(saved), "package": str(code)},
                model_config={"dates": dates, "zoned": zoned},
                signature=_signature(model, schema),
                input_example=example,
                pip_requirements=[f"{n}=={import_module(n).__version__}" for n in _REQUIREMENTS],
            )
        yield str(packaged)


def _signature(model: Model, schema: pa.Schema) -> ModelSignature:
    # MLflow's other types refuse raw columns: `long` a null, `double` an int64, `string` a pandas
    # category and `datetime` a time zone. But it copies a column of any type cell by cell, which
    # is too slow for the many plain floats.
    def spec(feature: Feature) -> Any:
        is_float = pa.types.is_floating(schema.field(feature.name).type)
        is_converted = feature.categories is not None or feature.cuts or feature.notation
        is_plain = feature.type is None or not (is_converted or feature.mostly_integers)
        return ColSpec("double" if is_plain and is_float else AnyType(), feature.name)

    outputs = model.predict_table(pa.table({name: pa.nulls(0) for name in model.columns})).schema
    inputs = {feature.name: feature for feature in model.inputs}
    return ModelSignature(
        Schema([spec(inputs.get(name) or Feature(name)) for name in model.columns]),
        Schema([ColSpec(_OUTPUT_TYPES[field.type], field.name) for field in outputs]),
    )


def _example(feature: Feature, kind: ColumnType | None) -> str | float:
    """Make up a value. A real row would show the table to all who may see the experiment."""
    if feature.type is None and kind in ("time", "duration"):
        return 0.0
    return _EXAMPLES.get(kind, 0.0)

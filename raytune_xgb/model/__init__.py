"""The trained model. Models in MLflow import `Model` from here, so this path must stay."""

from raytune_xgb.model.model import Model

__all__ = ["Model"]

"""MLflow as a view of a run's folder. Only `tracker` and `address` load without MLflow."""

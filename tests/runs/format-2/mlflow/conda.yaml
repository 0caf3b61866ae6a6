channels:
- conda-forge
dependencies:
- python=3.14.8
- pip<=26.2.1
- pip:
  - mlflow==3.19.0
  - numpy==2.6.0
  - pandas==3.1.2
  - pyarrow==26.0.1
  - xgboost==3.5.1
name: mlflow-env

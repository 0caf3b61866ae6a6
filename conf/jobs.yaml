# The job file that databricks.yml runs. Put your own tables and columns here.
tables:
  north: main.sales.north
  south: main.sales.south
target: demand
validation: { time: day, folds: 3 }
metrics: [rmse, mae]
trials: 50
mlflow:
  experiment: /Shared/demand
  register: main.sales.demand_{name}

# 18 Delta tables of 15,000 to 1.2 billion rows: raytune-xgb batch conf/forecaster.yaml
# Through Delta Sharing, list the tables instead: - config.share#sales.demand.cluster_01
tables: lake/cluster_*
target: demand
validation: {time: day, folds: 3}
metrics: [rmse, mae]
rounds: 150
patience: 25
params:
  max_depth: {low: 3, high: 9}
  eta: {low: 0.01, high: 0.2}
  alpha: {low: 0, high: 2}
  lambda: {low: 1, high: 10}
  gamma: {low: 0, high: 5}
  subsample: {low: 0.7, high: 1}
  min_child_weight: {low: 1, high: 9}
warm_start: previous
out: runs/demand/{name}/v{version}

# 53.8M rows by 3,391 columns with holes, one fit: raytune-xgb tune conf/wide.yaml
# It needs no memory setting. The planner shards it over the cards, or pages it.
data: wide
target: target
trials: 0
params:
  objective: reg:absoluteerror
  max_bin: 128
  max_depth: 10
  eta: 0.1
out: runs/wide

# Up to 600M rows on CPU nodes: raytune-xgb tune conf/classifier.yaml
# The tables may be in a bucket, as in s3://bucket/clicks/train.
data: clicks/train
target: clicked
validation: {data: clicks/valid}
categorical: [c0, c1, c2]
monotone: {price: -1}
rounds: 2000
patience: 10
cluster: {device: cpu}
out: runs/clicks

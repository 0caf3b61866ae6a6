# Databricks notebook source
# MAGIC %md
# MAGIC # Tune XGBoost on a catalog table
# MAGIC Attach a cluster in dedicated access mode, and put your own paths and names below.
# MAGIC On Runtime 15.4 or 16.4, add `-r` and the path of `runtime-15-16.txt` to the next cell.
# MAGIC On a cluster without GPUs, remove `[cuda12]`. For CUDA 13, write `[cuda13]`.

# COMMAND ----------

# MAGIC %pip install "/Volumes/main/sales/tuning/raytune_xgb-0.4.0-py3-none-any.whl[cuda12]"

# COMMAND ----------

# ruff: noqa: E402, F821 (cells import what they use; Databricks defines spark, dbutils and display)
dbutils.library.restartPython()

# COMMAND ----------

from raytune_xgb import tune

volume = "/Volumes/main/sales/tuning"
spark.conf.set("spark.raytune_xgb.staging", f"{volume}/staging")

# COMMAND ----------

# MAGIC %md
# MAGIC Ray starts on the driver and the workers, and ends with the call. If the cell is
# MAGIC cancelled, running it again goes on from the finished trials.

# COMMAND ----------

result = tune(
    "main.sales.north",  # or any Spark DataFrame
    target="demand",
    validation={"time": "day", "folds": 3},
    metrics=["rmse", "mae"],
    mlflow={"register": "main.sales.demand_north"},
    out=f"{volume}/runs/north/{{version}}",
)
display(result.trials)

# COMMAND ----------

# MAGIC %md
# MAGIC The registered model takes the table's raw columns.

# COMMAND ----------

import mlflow

predict = mlflow.pyfunc.spark_udf(spark, "models:/main.sales.demand_north/1")
display(spark.table("main.sales.north").withColumn("predicted", predict()))

# From this folder:
#   databricks bundle deploy --target cpu --var volume=/Volumes/CATALOG/SCHEMA/VOLUME
#   databricks bundle run --target cpu --var volume=/Volumes/CATALOG/SCHEMA/VOLUME tune
bundle:
  name: raytune-xgb

variables:
  volume:
    description: A Volume for run folders and for the copies of Spark tables.
  runtime:
    description: The Databricks Runtime. 15.4 and 16.4 also need runtime-15-16.txt.
  node_type:
    description: The machine of the driver and of each worker. The targets name Azure's.
  workers:
    description: Machines besides the driver, which trains too.
    default: 1

sync:
  paths: [..] # the package lies above this folder

artifacts:
  wheel:
    type: whl
    path: ..
    build: uv build --wheel

resources:
  jobs:
    tune:
      name: raytune-xgb (${bundle.target})
      parameters:
        # To resume a run that was cancelled, start the job with that run's folder.
        - name: out
          default: ${var.volume}/runs/{{job.run_id}}
      tasks:
        - task_key: tune
          max_retries: 1 # a retry has the same folder, so it goes on from the finished trials
          python_wheel_task:
            package_name: raytune_xgb
            entry_point: raytune-xgb-databricks
            parameters:
              - batch
              - ${workspace.file_path}/conf/jobs.yaml
              - --out={{job.parameters.out}}
          new_cluster:
            spark_version: ${var.runtime}
            node_type_id: ${var.node_type}
            num_workers: ${var.workers}
            data_security_mode: SINGLE_USER # dedicated access, which Ray on Spark needs
            spark_conf:
              spark.raytune_xgb.staging: ${var.volume}/staging
              # Spark only copies tables, so the memory and the cards are left to Ray.
              spark.executor.memory: 32g
              spark.task.resource.gpu.amount: "0"

targets:
  cpu:
    default: true
    variables:
      runtime: 17.3.x-cpu-ml-scala2.13
      node_type: Standard_E32ds_v5
    resources:
      jobs:
        tune:
          tasks:
            - task_key: tune
              libraries:
                - whl: ../dist/*.whl

  gpu:
    variables:
      runtime: 17.3.x-gpu-ml-scala2.13
      node_type: Standard_NC64as_T4_v3
    resources:
      jobs:
        tune:
          tasks:
            - task_key: tune
              libraries:
                # This runtime has CUDA 12, and later XGBoost wheels are built for CUDA 13. The
                # pin comes first: a downgrade after the wheel can leave CUDA 13's NCCL in place.
                - pypi: { package: "xgboost==3.2.*" }
                - pypi: { package: cupy-cuda12x }
                - whl: ../dist/*.whl

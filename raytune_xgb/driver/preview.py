"""A job's plan, with no training."""

from dataclasses import replace

from raytune_xgb.cluster.autoscaler import scaled_for
from raytune_xgb.cluster.connection import connected
from raytune_xgb.driver.briefing import opening_notes
from raytune_xgb.driver.open_job import OpenTables
from raytune_xgb.driver.pool import Pool
from raytune_xgb.job import Job
from raytune_xgb.planning.plan import Plan
from raytune_xgb.sources.spark_copy import copies_removed


def plan_job(job: Job) -> Plan:
    with copies_removed():
        opened = OpenTables.of(job)
        opened.check()
        with (
            connected(job.cluster.address),
            scaled_for(opened.cells, job.cluster.device),
            Pool(job.cluster) as pool,
        ):
            problem = opened.problem()
            plan = pool.plan(problem.expected_demand())
    return replace(plan, notes=(*opening_notes(problem), *plan.notes))

"""Carrying fits to their workers with no Tune run, for jobs of at most one trial."""

from raytune_xgb.driver.driver import Driver, Launch
from raytune_xgb.training.messages import Progress
from raytune_xgb.training.shards import Shards

_POLL_SECONDS = 0.1


def run_directly(driver: Driver) -> None:
    """Starting Tune's processes would take longer than a small fit."""
    running: dict[Launch, Shards] = {}
    while not driver.is_over:
        if launch := driver.next_launch(wait=not running):
            running[launch] = Shards(launch.dispatch.fit, launch.dispatch.workers)
            continue
        for launch, shards in list(running.items()):
            if isinstance(status := shards.poll(_POLL_SECONDS / len(running)), Progress):
                driver.on_progress(launch, status)
            else:
                del running[launch]
                driver.on_end(launch, status)

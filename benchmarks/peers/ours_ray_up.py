"""raytune_xgb in a process that already has a Ray, as a notebook does."""

import time
from dataclasses import replace

from benchmarks.peers import ours
from raytune_xgb.cluster.connection import connected


def search(tables, seed, out, given):
    with connected():
        started = time.time()
        entries = ours.search(tables, seed, out, given)
    return [replace(entry, started_at=started) for entry in entries]

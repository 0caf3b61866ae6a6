"""Where a search runs: on a local Ray, a running one, or Ray on Spark."""

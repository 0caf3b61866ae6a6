"""Pure functions from a table's shape and a cluster's size to bytes, seconds and placements."""

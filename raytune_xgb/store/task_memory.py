"""The memory that a task needs to read a piece, which a huge row group or footer makes large."""

import math
from typing import Any

import ray

from raytune_xgb.errors import Error
from raytune_xgb.job.units import show_bytes
from raytune_xgb.sources.source import Source

_PROCESS = 450e6  # with the few columns of raw values that a task holds at once
_ROW = 100  # besides its codes: the target, the order of the rows, and one raw column in work
_PARSED_FOOTER = 12  # times its size in the file
_ORDINARY = 10**9  # a core is taken to have this much


def task_bytes(source: Source, columns: int) -> list[int]:
    """Return what encoding `columns` of each piece needs. Refuse a piece that no node can hold."""
    fixed = _PROCESS + _PARSED_FOOTER * source.footer_bytes
    needs = [int(fixed + rows * (_ROW + columns)) for rows in source.sizes]
    if (most := max(needs, default=0)) > _ORDINARY and most > (room := _largest_node()):
        raise Error(
            f"Reading {source.name} needs {show_bytes(most)} of RAM in one task, and the largest "
            f"node has {show_bytes(room)}. A task reads {max(source.sizes):,} rows, since it "
            f"cannot split a row group, and {show_bytes(source.footer_bytes)} of metadata. "
            "Write the table as more files of smaller row groups, or use larger nodes."
        )
    return needs


def reservation(need: int) -> dict[str, Any]:
    """Return the options by which Ray runs only as many such tasks at once as a node holds."""
    if need <= _ORDINARY:
        return {}
    # Ray keeps a queue for each distinct request.
    return {"memory": min(math.ceil(need / _ORDINARY) * _ORDINARY, _largest_node())}


def _largest_node() -> int:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    readers = [node for node in nodes if node.get("CPU")] or nodes
    return int(max(node.get("memory", 0) for node in readers))

"""Where a paged matrix lies on disk."""

import os
import shutil
import tempfile
from pathlib import Path

import psutil
import ray

_PREFIX = "raytune-xgb-pages-"


def pages_disk() -> Path:
    """Return Ray's folder on this node, which clusters put on their large disk."""
    return Path(ray.get_runtime_context().get_temp_dir())


def new_pages_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-", dir=pages_disk())


def remove_abandoned_pages() -> None:
    """Free the gigabytes that a killed worker leaves behind."""
    for folder in pages_disk().glob(f"{_PREFIX}*"):
        if not psutil.pid_exists(int(folder.name.removeprefix(_PREFIX).partition("-")[0])):
            shutil.rmtree(folder, ignore_errors=True)

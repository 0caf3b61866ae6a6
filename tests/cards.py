"""GPUs for the tests: the machine's own, or the stand-in in `standin/cupy.py`."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

STANDIN = Path(__file__).with_name("standin")


@cache
def real_cards():
    """Count the cards in another process, so that this one takes no memory on them."""
    program = (
        "import cupy; print(cupy.cuda.runtime.getDeviceCount() * (cupy.__version__ != 'stand-in'))"
    )
    return int(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout or 0)


def python_path(first):
    """Put a folder before those of PYTHONPATH, where an offline machine may keep its packages."""
    return os.pathsep.join(filter(None, [str(first), os.environ.get("PYTHONPATH")]))


def standin_environment(folder):
    return {"PYTHONPATH": python_path(STANDIN), "STANDIN_CARDS": str(folder)}


@dataclass(frozen=True)
class Cards:
    """The stand-in cards of one node, which are named "0", "1" and so on."""

    folder: Path

    def inject(self, **faults):
        """Set how the cards misbehave from now on, and forget their earlier fits.

        `cuda` lists cards that raise a CUDA error, every time or `once`. `nccl` fails sharded fits.
        `memory` is "resident" or "all": the matrices that do not fit. Those three spare fits of
        fewer rows than `from_rows`. `garbles` lists cards that compute wrongly, and `cpu_build`
        makes XGBoost fall back to the CPU.
        """
        for file in self.folder.iterdir():
            file.unlink()
        (self.folder / "faults.json").write_text(json.dumps(faults))

    def fits(self, from_rows=0):
        lines = (self.folder / "fits.jsonl").read_text().splitlines()
        return [fit for fit in map(json.loads, lines) if fit["rows"] >= from_rows]


@contextmanager
def gpu_node(cluster, count, standin_folder=None, **resources):
    """Add a node with `count` cards, which are stand-ins if they are given a folder."""
    environment = standin_environment(standin_folder) if standin_folder else {}
    with mock.patch.dict(os.environ, environment):
        if standin_folder:
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        node = cluster.add_node(num_gpus=count, **resources)
    try:
        yield
    finally:
        cluster.remove_node(node)

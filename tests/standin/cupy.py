"""A stand-in for CuPy and a card, so that the GPU branches run on a CPU.

A Ray node that has this folder on its PYTHONPATH imports it in place of CuPy. It patches XGBoost
in that process to accept the GPU's options and to train on the CPU. Like CuPy with no toolkit, it
can copy arrays but not compute. It cannot show real memory use, real NCCL or races.

The folder in STANDIN_CARDS holds `faults.json`, which `tests.cards.Cards.inject` writes, and
gets a line in `fits.jsonl` for each booster that trains on a card.
"""

import json
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import xgboost as xgb
from xgboost import collective

__version__ = "stand-in"

_FOLDER = Path(os.environ["STANDIN_CARDS"])
_CARD = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
_MEMORY = 16 * 10**9
_SKETCHED_ROWS = 1024
_CUDA_ERROR = "cudaErrorIllegalAddress: an illegal memory access was encountered"
_state = SimpleNamespace(is_broken=False, release_threshold=0)
_thread = threading.local()


class ndarray(np.ndarray):
    """An array on the card."""


def asarray(array):
    copy = np.array(array).view(ndarray)
    if _CARD in _faults().get("garbles", ()) and copy.ndim == 2:
        copy[:] = 0
    return copy


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=_memory_info)


def _memory_info():
    if _state.is_broken:
        raise RuntimeError(_CUDA_ERROR)
    memory = psutil.Process().memory_info()
    return _MEMORY - memory.rss + memory.shared, _MEMORY


cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        memGetInfo=_memory_info,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"stand-in"},
        deviceGetMemPool=lambda device: "pool",
        cudaMemPoolAttrReleaseThreshold="release_threshold",
        memPoolSetAttribute=lambda pool, name, value: setattr(_state, name, value),
        memPoolTrimTo=lambda pool, size: None,
    )
)


def _faults():
    file = _FOLDER / "faults.json"
    return json.loads(file.read_text()) if file.exists() else {}


def _strike(rows, is_paged):
    """Raise the error that the test has asked for, with XGBoost's own words."""
    faults = _faults()
    if rows < faults.get("from_rows", 0):
        return
    if _state.is_broken or (_CARD in faults.get("cuda", ()) and _is_due(faults)):
        _state.is_broken = True
        raise xgb.core.XGBoostError(f"[12:00:00] common.cu:16: histogram.cu: 412: {_CUDA_ERROR}")
    if faults.get("nccl") and collective.is_distributed():
        raise xgb.core.XGBoostError("[12:00:00] result.cc:78:\n- NCCL failure: unhandled error.")
    if faults.get("memory") == "all" or (faults.get("memory") == "resident" and not is_paged):
        raise xgb.core.XGBoostError("Memory allocation error on worker 0: std::bad_alloc")


def _is_due(faults):
    if not faults.get("once"):
        return True
    try:
        (_FOLDER / "struck").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _patch(owner):
    """Replace `owner`'s attribute of the function's name. It gets the original first."""

    def replace(function):
        original = getattr(owner, function.__name__)
        setattr(owner, function.__name__, lambda *a, **k: function(original, *a, **k))

    return replace


@_patch(xgb)
def config_context(original, **options):
    _thread.is_pooled = options.pop("use_cuda_async_pool", False)
    return original(**options)


@_patch(xgb.Booster)
def __init__(original, self, params=None, *rest, **options):
    params = dict(params or {})
    if params.get("device") == "cuda":
        self.is_on_card, self.metrics = True, params.get("eval_metric", [])
        del params["device"]
    original(self, params, *rest, **options)


@_patch(xgb.Booster)
def save_config(original, self):
    config = json.loads(original(self))
    if hasattr(self, "is_on_card") and not _faults().get("cpu_build"):
        config["learner"]["generic_param"]["device"] = "cuda:0"
    return json.dumps(config)


@_patch(xgb.Booster)
def update(original, self, matrix, iteration, *rest, **options):
    if hasattr(self, "is_on_card"):
        is_paged = isinstance(matrix, xgb.ExtMemQuantileDMatrix)
        _strike(matrix.num_row(), is_paged)
        if not hasattr(self, "is_logged"):
            self.is_logged = True
            _log(self, matrix, is_paged)
    original(self, matrix, iteration, *rest, **options)


def _log(booster, matrix, is_paged):
    fit = {
        "card": _CARD,
        "process": os.getpid(),
        "thread": threading.get_native_id(),
        "rows": matrix.num_row(),
        "shards": collective.get_world_size(),
        "paged": is_paged,
        "pooled": getattr(_thread, "is_pooled", False) and _state.release_threshold > 0,
        "dense": getattr(matrix, "is_dense", None),
        "labels_on_host": hasattr(matrix, "has_host_labels"),
        "metrics": booster.metrics,
        "interface": os.environ.get("NCCL_SOCKET_IFNAME"),
    }
    with (_FOLDER / "fits.jsonl").open("a") as log:
        log.write(json.dumps(fit) + "\n")


@_patch(xgb.DMatrix)
def get_label(original, self):
    self.has_host_labels = True
    return original(self)


def _build(original, self, data, *rest, **options):
    options.pop("cache_host_ratio", None)
    if isinstance(data, ndarray) and not rest and len(data) > _SKETCHED_ROWS:
        # A GPU's sketch samples each numeric column by rank before it drops duplicates.
        kept = np.linspace(0, len(data) - 1, _SKETCHED_ROWS).astype(int)
        thinned = np.sort(data, axis=0)[kept[np.arange(len(data)) * _SKETCHED_ROWS // len(data)]]
        data = np.where(np.array(options.get("feature_types") or "q") == "q", thinned, data)
    if isinstance(data, xgb.DataIter):
        fetch, data.on_host, self.is_dense = data.next, False, False

        def inspect(input_data, **batch):
            self.is_dense |= bool((batch["data"] != options["missing"]).all(axis=1).any())
            input_data(**batch)

        data.next = lambda input_data: fetch(lambda **batch: inspect(input_data, **batch))
    original(self, data, *rest, **options)


_build.__name__ = "__init__"
_patch(xgb.QuantileDMatrix)(_build)
_patch(xgb.ExtMemQuantileDMatrix)(_build)

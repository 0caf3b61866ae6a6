"""The plan: every rung placed, or a refusal that says what would fit."""

import math
from dataclasses import dataclass, replace
from itertools import count

from raytune_xgb.errors import Error
from raytune_xgb.job.units import show_bytes, show_seconds
from raytune_xgb.planning.duration import TYPICAL_ROUNDS, build_seconds, round_seconds, typical_cut
from raytune_xgb.planning.footprint import footprint, process_bytes
from raytune_xgb.planning.hardware import Device, Hardware
from raytune_xgb.planning.placement import Kind, Placement, placements
from raytune_xgb.planning.rungs import count_rungs, cuts_columns, rung_bins, rung_folds, rung_trials
from raytune_xgb.planning.shape import Demand, FoldSize, Shape

_MOST_NODES_TO_SUGGEST = 4096
_ORDINARY_TASK = 10**9  # bytes


@dataclass(frozen=True)
class Rung:
    """One size of training. The refit, if there is one, is listed as the last rung."""

    rows: int  # that the largest fold trains on
    device: Device
    placement: Kind
    bytes: int  # on each worker
    available: int
    seconds: float
    trials: int
    bins: int
    is_refit: bool
    folds: tuple[FoldSize, ...]
    options: tuple[Placement, ...]  # the chosen one, then those to fall back on


@dataclass(frozen=True)
class Plan:
    rows: int
    columns: int
    store_bytes: int
    folds: tuple[FoldSize, ...]
    rungs: tuple[Rung, ...]
    hardware: Hardware
    notes: tuple[str, ...] = ()
    cuts_columns: bool = False  # whether the search will try leaving some out

    @property
    def ladder(self) -> tuple[Rung, ...]:
        return tuple(rung for rung in self.rungs if not rung.is_refit)

    @property
    def seconds(self) -> float:
        return sum(rung.seconds for rung in self.rungs)

    def rung_table(self) -> list[tuple[str, ...]]:
        """Return a header and a row for each rung, as text."""
        header = ("rung", "rows", "trials", "device", "placement", "needs", "has", "about")
        rows = [
            (
                "refit" if rung.is_refit else str(number),
                f"{rung.rows:,}",
                str(rung.trials),
                rung.device,
                _describe(rung.options[0]),
                show_bytes(rung.bytes),
                show_bytes(rung.available),
                show_seconds(rung.seconds),
            )
            for number, rung in enumerate(self.rungs)
        ]
        return [header, *rows]

    def __str__(self) -> str:
        table = self.rung_table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        stored = f"stored in {show_bytes(self.store_bytes)}"
        lines = [f"{self.rows:,} rows by {self.columns:,} columns, {stored}, on {self.hardware}"]
        lines += [
            f"Fold {number}: {fold.train:,} rows to train, {fold.valid:,} to score "
            f"({fold.description})"
            for number, fold in enumerate(self.folds, 1)
            if fold.valid
        ]
        lines += ["  ".join(map(str.rjust, row, widths)) for row in table]
        return "\n".join([*lines, *self.notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from raytune_xgb.report.pages import render

        return render("plan.html", plan=self)


def make_plan(demand: Demand, hardware: Hardware, rungs: int | None = None) -> Plan:
    """Plan a job. A run that has begun gives its number of `rungs`, which must not change."""
    if not hardware.slots(hardware.devices[0]):
        kind = "GPU" if hardware.device == "cuda" else "CPU"
        raise Error(f'This cluster has no {kind}. Add one, or set `cluster.device` to "auto".')
    rungs = rungs or count_rungs(demand, hardware.devices[0])
    # From the top down, so that a refusal is about the size that must fit.
    planned = [_plan_rung(demand, hardware, i, rungs) for i in reversed(range(rungs))][::-1]
    planned += [_plan_rung(demand, hardware, rungs, rungs)] if demand.refit else []
    store = demand.stored_rows * demand.shape.stored_row_bytes
    notes = _check_store(store, planned, hardware) + _reading_notes(demand.task_bytes, hardware)
    if hardware.devices[0] == "cuda" and (moved := [r for r in planned if r.device == "cpu"]):
        notes.append(f"The GPUs cannot hold {moved[0].rows:,} rows, so the CPU trains on those.")
    periods, explored = len(demand.folds), len(planned[0].folds)
    if demand.in_time and explored < periods:
        notes.append(
            f"Settings are explored on the last {explored} of {periods} periods, and the best are "
            "then compared on all."
        )
    if len(planned[rungs - 1].folds) < periods:
        notes.append("The reported score is from full-size training, on the last period alone.")
    shape = demand.shape
    return Plan(
        demand.rows,
        shape.columns + shape.bundled,
        store,
        demand.folds,
        tuple(planned),
        hardware,
        tuple(notes),
        cuts_columns(demand, rungs),
    )


def _plan_rung(demand: Demand, hardware: Hardware, number: int, rungs: int) -> Rung:
    """Plan one of a ladder's `rungs`, or the refit, whose `number` is the next."""
    is_sample, is_refit = number < rungs - 1, number == rungs
    folds = (FoldSize(demand.rows, 0),) if is_refit else rung_folds(demand, number, rungs)
    trials = 1 if is_refit else rung_trials(demand.trials, number, rungs, demand.candidates)
    rows, bins = max(fold.train for fold in folds), int(demand.shape.bins.max())
    bins = rung_bins(rows, bins) if is_sample else bins
    shape = demand.shape.on_rung(bins, is_sample)
    # Proposals learn from finished trials, so most of a long rung must wait its turn.
    options = tuple(placements(shape, folds, min(trials, max(8, trials // 3)), hardware))
    if not options:
        raise Error(_refusal(shape, folds, hardware))
    best = options[0]
    cores = best.cores * best.shards
    shape = typical_cut(shape) if cuts_columns(demand, rungs) else shape
    each = round_seconds(shape, folds, best.device, best.cores, paged=best.kind == "paged")
    rounds = min(demand.rounds, TYPICAL_ROUNDS // (3 if trials > 2 else 1))
    seconds = build_seconds(shape, folds, best.device, cores)
    seconds += math.ceil(trials / best.groups) * rounds * each / best.shards
    return Rung(
        rows,
        best.device,
        best.kind,
        best.bytes,
        best.available,
        seconds,
        trials,
        bins,
        is_refit,
        folds,
        options,
    )


def _check_store(store: int, rungs: list[Rung], hardware: Hardware) -> list[str]:
    spilled = store - sum(node.object_store for node in hardware.nodes)
    if spilled <= 0:
        return []
    on_disk = [rung.options[0] for rung in rungs if rung.device == "cpu"]
    pages = max((option.need.pages * option.shards for option in on_disk), default=0)
    disk = sum(math.inf if node.disk is None else node.disk for node in hardware.nodes)
    if store + pages > disk:
        raise Error(
            f"The encoded table takes {show_bytes(store)}, which is more than Ray's object store "
            f"holds, and spilling it needs {show_bytes(store + pages)} of disk where there is "
            f"{show_bytes(disk)}. Add nodes or disk, or set `sample` or `features`."
        )
    return [f"About {show_bytes(spilled)} of the store will spill to disk."]


def _reading_notes(task_bytes: int, hardware: Hardware) -> list[str]:
    """Say so if memory, and not cores, limits how many tasks read at once."""
    cores = sum(node.cores for node in hardware.nodes)
    tasks = sum(min(node.cores, node.memory // max(task_bytes, 1)) for node in hardware.nodes)
    if tasks == cores or task_bytes <= _ORDINARY_TASK:
        return []
    return [
        f"Reading the largest row group needs {show_bytes(task_bytes)} of RAM, so only "
        f"{max(tasks, 1):,} of {cores:,} cores can read such at once. Smaller ones are quicker."
    ]


def _refusal(shape: Shape, folds: tuple[FoldSize, ...], hardware: Hardware) -> str:
    def fits(shape: Shape, folds: tuple[FoldSize, ...], hardware: Hardware) -> bool:
        return any(placements(shape, folds, 1, hardware))

    device = hardware.devices[-1]
    slots = hardware.slots(device)
    room, cores = max(slot.memory for slot in slots), slots[0].cores if device == "cpu" else 1
    whole, paged = (
        footprint(shape, folds, device, len(slots), p, cores, room) for p in (False, True)
    )
    sizes = [process_bytes(device) + need.matrices + need.trial for need in (whole, paged)]
    cap = "cluster.memory" if device == "cpu" else "cluster.gpu_memory"
    remedies = []
    if fits(shape, folds, replace(hardware, memory_cap=None, gpu_memory_cap=None)):
        remedies.append(f"raise `{cap}` to {show_bytes(1.01 * min(sizes))}")
    if device == "cuda" and fits(shape, folds, replace(hardware, device="auto")):
        remedies.append('set `cluster.device` to "auto", to train this rung on the CPU')
    for nodes in (math.ceil(len(hardware.nodes) * 1.25**step) for step in count(1)):
        if nodes > _MOST_NODES_TO_SUGGEST:
            break
        if fits(shape, folds, replace(hardware, nodes=(hardware.nodes * nodes)[:nodes])):
            remedies.append(f"use {nodes} such nodes")
            break
    for depth in range(shape.depth - 1, 3, -1):
        if fits(replace(shape, depth=depth), folds, hardware):
            remedies.append(f"limit `max_depth` to {depth}")
            break
    for share in (0.75, 0.5, 0.25, 0.1, 0.03, 0.01):
        sampled = tuple(
            FoldSize(math.ceil(f.train * share), math.ceil(f.valid * share)) for f in folds
        )
        if fits(shape, sampled, hardware):
            remedies.append(f"set `sample` to {share}")
            break
    remedy = ", or ".join(remedies) or "use larger nodes, or fewer columns"
    memory = "RAM" if device == "cpu" else "GPU memory"
    return (
        f"{max(fold.train for fold in folds):,} rows by {shape.columns:,} columns"
        f"{f' in {len(folds)} folds' if len(folds) > 1 else ''} need "
        f"{show_bytes(sizes[0])} of {memory} "
        f"on {f'each of {len(slots)} workers' if len(slots) > 1 else 'the one worker'}, or "
        f"{show_bytes(sizes[1])} with {show_bytes(paged.pages)} paged to "
        f"{'disk' if device == 'cpu' else 'RAM'}; the most that one has is {show_bytes(room)}. "
        f"{remedy[0].upper()}{remedy[1:]}."
    )


def _describe(placement: Placement) -> str:
    if placement.shards > 1:
        return f"{placement.kind} over {placement.shards}"
    return f"packed by {placement.concurrency}" if placement.kind == "packed" else placement.kind

"""The workers of a cluster: starting them, giving them rows, and replacing the dead."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from raytune_xgb.cluster.spark_session import on_databricks
from raytune_xgb.driver.cards import check_cards
from raytune_xgb.driver.nodes import RayNode, live_nodes
from raytune_xgb.errors import Error
from raytune_xgb.job import Cluster
from raytune_xgb.planning.hardware import Device, Hardware, Node
from raytune_xgb.planning.plan import Plan, make_plan
from raytune_xgb.planning.reservations import Reservation, WorkerState, running_fits
from raytune_xgb.planning.shape import Demand
from raytune_xgb.training.actor import WorkerActor
from raytune_xgb.training.assignment import Assignment
from raytune_xgb.training.messages import WorkerFailure
from raytune_xgb.training.probe import PROBE, probe_shards, sharding_problem
from raytune_xgb.training.shards import result_of

_SPARE_THREADS = 4  # to answer for progress while every core trains
_SECONDS_BETWEEN_ROLL_CALLS = 1
_FAULTS_TO_GIVE_UP = 2  # of one card, or of the link between cards
_GONE = Node(0, 0, 0, 0)

_RemoteWorker = ray.remote(WorkerActor)


@dataclass(eq=False)
class _Actor:
    name: str
    node: str
    handle: Any
    calls: list[ray.ObjectRef] = field(default_factory=list)  # that its next fit must wait for


class Pool:
    """Workers claim no logical CPU, which leaves those to the tasks that read and encode."""

    def __init__(self, settings: Cluster) -> None:
        self.notes: list[str] = []
        self.workers: list[WorkerState] = []
        self._settings = settings
        self._nodes: list[RayNode] = []  # a node keeps its place after it has died
        self._sizes: list[Node] = []
        self._actors: dict[WorkerState, _Actor] = {}
        self._idle_cards: list[_Actor] = []  # they keep Ray from giving out a faulty card again
        self._faults: Counter[tuple[str, str | None] | None] = Counter()  # by card; None for NCCL
        self._gpus_connect: bool | None = None  # unknown until it is tried
        self._next_roll_call = 0.0
        nodes = live_nodes()
        if not any(node.cores for node in nodes):
            raise Error("This Ray cluster has no CPU to read the table with. Add a node that has.")
        # Started now, so that their imports overlap the reading of the table.
        self._arriving = {node: self._first_actors(node) for node in nodes}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for actors in (self._actors.values(), self._idle_cards, *self._arriving.values()):
            for actor in actors:
                ray.kill(actor.handle)

    @property
    def hardware(self) -> Hardware:
        for node in list(self._arriving):
            self._admit(node, self._arriving[node])
            del self._arriving[node]
        return self._described()

    def plan(self, demand: Demand, rungs: int | None = None) -> Plan:
        """Plan a job on these workers, after trying a fit across the cards if it needs one."""
        try:
            plan = make_plan(demand, self.hardware, rungs)
            is_sharded = any(r.device == "cuda" and r.options[0].shards > 1 for r in plan.rungs)
            if is_sharded and self._gpus_connect is None and not running_fits(self.workers):
                self._check_sharding()
                plan = make_plan(demand, self.hardware, rungs)
        except Error as refusal:
            raise Error(" ".join([*self.notes, str(refusal)])) from None
        is_demoted = bool(self._idle_cards) and plan.hardware.devices == ["cpu"]
        demotion = ["No GPU can be used, so the CPU trains."] * is_demoted
        return replace(plan, notes=(*self.notes, *demotion, *plan.notes))

    def load(
        self, reservation: Reservation, assign: Callable[[Sequence[str]], list[Assignment]]
    ) -> list[str]:
        """Send workers the rows that `assign` gives for their nodes, and return their names."""
        actors = [self._actor(worker) for worker in reservation.workers]
        if reservation.needs_rows:
            for actor, rows in zip(actors, assign([a.node for a in actors]), strict=True):
                hold = actor.handle.hold.remote(reservation.matrix_key, rows, *actor.calls)
                actor.calls.append(hold)
        return [actor.name for actor in actors]

    def loaded(self, reservation: Reservation, timeout: float) -> bool | WorkerFailure:
        """Say whether workers have their rows, or why they never will."""
        if len(reservation.intact) < len(reservation.workers):
            return WorkerFailure("The worker died before the fit began.")
        for rank, actor in enumerate(self._actors[worker] for worker in reservation.workers):
            while actor.calls:
                if ray.wait(actor.calls[:1], timeout=timeout)[1]:
                    return False
                if failure := result_of(actor.calls.pop(0)):
                    return replace(failure, rank=rank)
        return True

    def release(self, matrix_key: str, workers: Sequence[WorkerState]) -> None:
        for actor in map(self._actor, workers):
            actor.calls.append(actor.handle.release.remote(matrix_key))

    def take_boosters(self, reservation: Reservation, key: str) -> list[bytes] | None:
        """Fetch each fold's booster from a fit's first worker. None if that has died."""
        if reservation.workers[0] not in reservation.intact:
            return None
        taken = result_of(self._actors[reservation.workers[0]].handle.take_boosters.remote(key))
        return None if isinstance(taken, WorkerFailure) else taken

    def replace_workers(self, reservation: Reservation, failure: WorkerFailure) -> None:
        """End a failed fit's workers, and give up on hardware that has failed before.

        Some of them may be waiting for a dead one, and CUDA is unusable after an error.
        """
        self._next_roll_call, worker = 0, reservation.workers[failure.rank]
        # Fits that shared a worker all see its one fault.
        if failure.kind in ("cuda", "nccl") and worker in reservation.intact:
            card = (self._actors[worker].node, failure.card) if failure.kind == "cuda" else None
            self._faults[card] += 1
            if self._faults[card] >= _FAULTS_TO_GIVE_UP and card:
                self._give_up_card(worker, failure)
            elif self._faults[card] >= _FAULTS_TO_GIVE_UP:
                self._give_up_sharding(failure.cause)
        self._end(reservation.intact)

    def refresh(self) -> None:
        """Forget the nodes that have died, and start workers on those that have joined."""
        if time.monotonic() < self._next_roll_call:
            return
        alive, self._next_roll_call = live_nodes(), time.monotonic() + _SECONDS_BETWEEN_ROLL_CALLS
        dead = {i for i, node in enumerate(self._nodes) if node not in alive}
        self._sizes = [_GONE if i in dead else size for i, size in enumerate(self._sizes)]
        self._end([worker for worker in self.workers if worker.slot.node in dead])
        self.workers[:] = [worker for worker in self.workers if worker.slot.node not in dead]
        for node in set(alive) - {*self._nodes, *self._arriving}:
            self._arriving[node] = self._first_actors(node)

    def _described(self) -> Hardware:
        given, connect = self._settings, self._gpus_connect is not False
        return Hardware(tuple(self._sizes), given.device, given.memory, given.gpu_memory, connect)

    def _actor(self, worker: WorkerState) -> _Actor:
        if worker not in self._actors:
            self._actors[worker] = self._start(worker.slot.device, self._nodes[worker.slot.node])
        return self._actors[worker]

    def _end(self, workers: Sequence[WorkerState]) -> None:
        for worker in workers:
            worker.restart()
            if actor := self._actors.pop(worker, None):
                ray.kill(actor.handle)

    def _check_sharding(self) -> None:
        cards = [worker for worker in self.workers if worker.slot.device == "cuda"]
        actors = list(map(self._actor, cards))
        for actor, shard in zip(actors, probe_shards(len(actors)), strict=True):
            result_of(actor.handle.hold.remote(PROBE.matrix_key, shard))
        if problem := sharding_problem([actor.name for actor in actors]):
            self._give_up_sharding(problem)
            self._end(cards)
        else:
            self._gpus_connect = True
            self.release(PROBE.matrix_key, cards)

    def _give_up_sharding(self, cause: str) -> None:
        self._gpus_connect = False
        self.notes.append(
            f"The GPUs cannot train one model together, so each fit uses at most one. {cause} "
            "NCCL_DEBUG=INFO on the nodes says more."
        )

    def _give_up_card(self, worker: WorkerState, failure: WorkerFailure) -> None:
        node = worker.slot.node
        cards = [w for w in self.workers if w.slot.node == node and w.slot.device == "cuda"]
        size, place = self._sizes[node], cards.index(worker)
        self._sizes[node] = replace(size, gpus=size.gpus[:place] + size.gpus[place + 1 :])
        self.workers.remove(worker)
        self._idle_cards.append(self._actors.pop(worker))
        self.notes.append(
            f"{failure.card} failed twice, so the run goes on without it. {failure.cause}"
        )

    def _uses_gpus(self, node: RayNode) -> bool:
        return bool(node.gpus) and self._settings.device != "cpu"

    def _first_actors(self, node: RayNode) -> list[_Actor]:
        if self._uses_gpus(node):
            return [self._start("cuda", node) for _ in range(node.gpus)]
        return [self._start("cpu", node)] if node.cores and self._settings.device != "cuda" else []

    def _admit(self, node: RayNode, actors: list[_Actor]) -> None:
        device: Device = "cuda" if self._uses_gpus(node) else "cpu"
        free: dict[int, int] = {}
        if device == "cuda":
            free, notes = check_cards([actor.handle for actor in actors])
            self.notes += notes
            self._idle_cards += [actor for i, actor in enumerate(actors) if i not in free]
            actors = [actors[i] for i in free]
        try:
            size = node.measure(tuple(free.values()))
        except ray.exceptions.RayError:
            if node in live_nodes():
                raise
            size = _GONE
        self._nodes.append(node)
        self._sizes.append(size)
        slots = [slot for kind in ("cuda", "cpu") for slot in self._described().slots(kind)]
        workers = [WorkerState(slot) for slot in slots if slot.node == len(self._nodes) - 1]
        self.workers += workers
        self._actors |= zip((w for w in workers if w.slot.device == device), actors, strict=False)

    def _start(self, device: Device, node: RayNode) -> _Actor:
        cores = max(1, node.cores // (node.gpus if device == "cuda" else 1))
        name = f"raytune-xgb-{uuid.uuid4().hex[:12]}"
        options = {"num_gpus": int(device == "cuda"), "max_concurrency": cores + _SPARE_THREADS}
        # NCCL would otherwise pick an interface on which Databricks' nodes cannot reach each other.
        environment = {"NCCL_SOCKET_IFNAME": "eth"} if on_databricks() else {}
        remote = _RemoteWorker.options(name=name, **options, **node.options)
        return _Actor(name, node.id, remote.remote(device, cores, environment))

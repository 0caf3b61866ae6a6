"""The first read of a table, spread over Ray's tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray

from raytune_xgb.columns import Feature
from raytune_xgb.columns.conversion import NUMERIC, type_of
from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.sources.source import Piece, Source, Stream
from raytune_xgb.sources.tasks import beside_a_dataset, gather, in_order
from raytune_xgb.store.piece_profile import Labels, PieceProfile, describe_labels, profile_piece
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.selection import Reader, Selection, spread
from raytune_xgb.store.task_memory import reservation, task_bytes

_FAN_IN = 16
_COLUMNS_AT_ONCE = 128  # whose profiles are merged together


@dataclass(frozen=True)
class Scan:
    """A table's pieces, in Ray's object store or streamed, with the rows to take from each."""

    name: str
    pieces: Sequence[ray.ObjectRef | Piece] | Stream
    selections: list[Selection]
    labels: list[Labels]
    task_bytes: Sequence[int] = ()  # the memory that reading each piece needs
    restored: Labels | None = None  # a saved total, beside which `labels` only count rows

    @classmethod
    def of(cls, source: Source, selection: Selection, columns: int, share: bool = True) -> "Scan":
        """Prepare to read `columns` of a table. With `share`, its pieces are sent only once."""
        needs = task_bytes(source, columns)
        pieces = source.stream or [ray.put(p) if share else p for p in source.pieces()]
        selections = [replace(selection, seed=(*selection.seed, i)) for i in range(len(needs))]
        return cls(source.name, pieces, selections, [], needs)

    @cached_property
    def total(self) -> Labels:
        return self.restored or Labels.merge(self.labels)

    def map(
        self, task: Any, arguments: Mapping[int, tuple[Any, ...]], outputs: int = 1
    ) -> Iterator[tuple[Any, list[ray.ObjectRef]]]:
        """Run `task(piece, selection, *arguments[i])` on the pieces that `arguments` has.

        Yields, in order, each task's first output and references to its others.
        """
        is_streamed, places = isinstance(self.pieces, Stream), beside_a_dataset()

        def submit(i: int, piece: Any) -> tuple[ray.ObjectRef, list[ray.ObjectRef]]:
            options = next(places) if is_streamed else {}
            options |= reservation(self.task_bytes[i]) if self.task_bytes else {}
            options |= {"num_returns": outputs} if outputs > 1 else {}
            chosen = task.options(**options) if options else task
            refs = chosen.remote(piece, self.selections[i], *arguments[i])
            return (refs[0], refs[1:]) if outputs > 1 else (refs, [])

        tasks = (submit(i, piece) for i, piece in enumerate(self.pieces) if i in arguments)
        return in_order(tasks, is_streamed)

    def each(self, task: Any, *arguments: Any) -> list[Any]:
        """Return `task(piece, selection, *arguments)` of every piece."""
        everywhere = dict.fromkeys(range(len(self.selections)), arguments)
        return [result for result, _ in self.map(task, everywhere)]


def open_scan(job: Job, source: Source, main: pa.Schema, roles: Roles, number: int) -> Scan:
    """Prepare to read `data`, which is table 0, or a validation or test table."""
    selection = Selection(job.target, job.where, None, (job.seed, number))
    if number:
        found = {field.name: type_of(field.type) for field in source.schema}
        wanted = {n: type_of(main.field(n).type) for n in (job.target, job.weight) if n}
        conversions = {n: t for n, t in wanted.items() if t and t in NUMERIC and t != found[n]}
        selection = replace(selection, where=(), conversions=conversions)
    return Scan.of(source, selection, len(roles.features))


def scan_data(job: Job, source: Source, roles: Roles) -> tuple[Scan, Iterator[PieceProfile]]:
    """Read `data`. Its profile comes a few columns at a time, the first with the axis."""
    scan = open_scan(job, source, source.schema, roles, 0)
    if job.sample:
        rows = scan.each(_count)
        quotas = spread(job.sample * sum(rows) if job.sample < 1 else job.sample, rows)
        sampled = [replace(s, quota=int(q)) for s, q in zip(scan.selections, quotas, strict=True)]
        scan = replace(scan, selections=sampled)
    shared, total = ray.put(roles), source.rows
    arguments = {i: (shared, job.max_bin, rows / total) for i, rows in enumerate(source.sizes)}
    merge = _merge.options(**next(beside_a_dataset())) if source.stream else _merge
    trees = [_MergeTree(merge.remote) for _ in roles.features[::_COLUMNS_AT_ONCE]]
    labels = []
    for found, profiles in scan.map(_profile_piece, arguments, 1 + len(trees)):
        labels.append(found)
        for tree, profile in zip(trees, profiles, strict=True):
            tree.add(profile)
    roots = [tree.root() for tree in trees][::-1]
    return replace(scan, labels=labels), (gather(roots.pop()) for _ in range(len(roots)))


class _MergeTree:
    """Merges profiles as they come. Its shape is fixed, so any cluster gives one result."""

    def __init__(self, merge: Callable[..., ray.ObjectRef]) -> None:
        self._merge = merge
        self._waiting: list[ray.ObjectRef] = []
        self._above: _MergeTree | None = None

    def add(self, profile: ray.ObjectRef) -> None:
        if len(self._waiting) == _FAN_IN:
            self._above = self._above or _MergeTree(self._merge)
            self._above.add(self._merge(*self._waiting))
            self._waiting = []
        self._waiting.append(profile)

    def root(self) -> ray.ObjectRef:
        merged = self._merge(*self._waiting)
        if self._above is None:
            return merged
        self._above.add(merged)
        return self._above.root()


def scan_companion(
    job: Job,
    source: Source,
    main: pa.Schema,
    roles: Roles,
    features: Sequence[Feature],
    number: int,
) -> Scan:
    """Read a validation or test table's labels, and try each column that needs converting."""
    found = {field.name: type_of(field.type) for field in source.schema}
    if (target := type_of(main.field(job.target).type)) not in (*NUMERIC, "text"):
        features = [*features, Feature(job.target, type=target)]
    others = ray.put(
        [f for f in features if found[f.name] != (f.type or type_of(main.field(f.name).type))]
    )
    scan = open_scan(job, source, main, roles, number)
    try:
        return replace(scan, labels=scan.each(_labels, ray.put(roles), others))
    except Error as error:
        raise Error(f"In the validation or test table ({source.name}): {error}") from None


@ray.remote
def _profile_piece(*arguments: Any) -> tuple[Labels | PieceProfile, ...]:
    labels, whole = profile_piece(*arguments)
    return labels, *(
        PieceProfile(
            whole.features[i : i + _COLUMNS_AT_ONCE], whole.copies, None if i else whole.axis
        )
        for i in range(0, len(whole.features), _COLUMNS_AT_ONCE)
    )


@ray.remote
def _count(piece: Piece, selection: Selection) -> int:
    return Reader(piece, selection).rows


@ray.remote
def _labels(piece: Piece, selection: Selection, roles: Roles, features: list[Feature]) -> Labels:
    reader = Reader(piece, selection)
    # A test table is otherwise first converted when the search is over.
    for feature, column in zip(features, reader.columns([f.name for f in features]), strict=True):
        feature.values(column)
    return describe_labels(reader, roles)


@ray.remote
def _merge(*profiles: PieceProfile) -> PieceProfile:
    return PieceProfile.merge(profiles)

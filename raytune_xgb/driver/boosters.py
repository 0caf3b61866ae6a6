"""The boosters that may become the model: in the run folder, and in memory in case that goes."""

from collections.abc import Collection, Sequence

from raytune_xgb.files import Location
from raytune_xgb.runs.folder import RunFolder


class Boosters:
    """A trial has one for each fold. A final one has trained with no validation."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._held: dict[tuple[int, bool], Sequence[bytes]] = {}
        self._used: dict[str, tuple[Location, bytes]] = {}

    def keep(
        self,
        trial: int,
        is_final: bool,
        boosters: Sequence[bytes],
        contenders: Collection[int] = (),
    ) -> None:
        files = self._folder.boosters(trial, is_final, len(boosters))
        for file, booster in zip(files, boosters, strict=True):
            file.write(booster)
        self._held = {key: v for key, v in self._held.items() if is_final or key[0] in contenders}
        self._held[trial, is_final] = boosters

    def find(self, trial: int, is_final: bool, folds: int = 1) -> Sequence[bytes]:
        """Return as many as there are. Format 1 kept only the last fold's, or only the refit's."""
        files = self._folder.boosters(trial, is_final, folds)
        found = self._held.get((trial, is_final)) or [f.read() for f in files if f.exists()]
        pairs = zip(reversed(files), reversed(found), strict=False)
        self._used |= {file.path: (file, booster) for file, booster in pairs}
        return found

    def tidy(self) -> None:
        """Leave in the folder those that were asked for, since a longer search may need them."""
        for file, booster in self._used.values():
            if not file.exists():
                file.write(booster)
        self._folder.tidy(keep=[file for file, _ in self._used.values()])
        self._held, self._used = {}, {}

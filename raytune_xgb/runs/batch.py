"""The results of many tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raytune_xgb.report.write import batch_html
from raytune_xgb.runs.result import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Batch(Mapping[str, Result]):
    """The result of each table that finished. The others are in `failures`, with their causes."""

    results: dict[str, Result]
    failures: dict[str, str]
    out: str

    def __getitem__(self, name: str) -> Result:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def summary(self) -> "pd.DataFrame":
        """A row for each table."""
        import pandas as pd

        rows = [
            {"table": name, "state": "finished", "rows": result.rows, "rounds": result.best_rounds}
            | result.scores
            | {f"test {metric}": score for metric, score in (result.test_scores or {}).items()}
            | (result.winner.config.params if result.winner else {})
            for name, result in self.items()
        ]
        rows += [{"table": name, "state": "failed"} for name in self.failures]
        return pd.DataFrame(rows, dtype=object).infer_objects()

    def _repr_html_(self) -> str:
        return batch_html(self.results, self.failures)

    def __repr__(self) -> str:
        table = self.summary.to_string(index=False, na_rep="", float_format="{:.5g}".format)
        return "\n".join([table, *(f"{name} failed: {why}" for name, why in self.failures.items())])

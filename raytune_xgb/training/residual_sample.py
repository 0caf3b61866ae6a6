"""A sample of the final fit's rows, for the residual test and the drift correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from raytune_xgb.store.encoding import Encoding
from raytune_xgb.training.assignment import Assignment
from raytune_xgb.training.batches import Batch, assembled
from raytune_xgb.training.messages import DateForms

_MAX_ROWS = 100_000
_MAX_CELLS = 2**26  # that the driver holds at once
_CELLS_PER_OUTPUT = 8  # since margins and residuals are float64


def get_sample_size(column_count: int, output_count: int) -> int:
    """Return the rows to sample for a model with `column_count` and `output_count`."""
    return min(_MAX_ROWS, _MAX_CELLS // (column_count + _CELLS_PER_OUTPUT * output_count))


@dataclass(frozen=True)
class ResidualSample:
    """`assignment` has one fold, whose `valid` rows are those that no fold of the job trains on."""

    assignment: Assignment

    @property
    def encoding(self) -> Encoding:
        return self.assignment.encoding

    @cached_property
    def info(self) -> Batch:
        """The `label`, and any `weight` and `base_margin`, as XGBoost trains on them."""
        batch = _join_batches(self._first_column_batches)
        return {name: values for name, values in batch.items() if name != "data"}

    @cached_property
    def training_row_count(self) -> int:
        """The number of leading rows that the job's last fold trains on."""
        return len(self._first_column_batches[0]["label"])

    @property
    def has_latest_rows(self) -> bool:
        """Whether any rows follow those that the last fold trains on."""
        return bool(self.assignment.folds[0].valid)

    def read_matrix_rows(self) -> Batch:
        """Return the rows in the layout of `assignment`."""
        return _join_batches(self._read_batches())

    def read_codes(self, columns: Sequence[int]) -> np.ndarray:
        """Return the codes of `columns` by column. A missing value has the code after the last."""
        codes = np.hstack([batch["data"].T for batch in self._read_batches(columns)])
        codes = codes[np.argsort(np.argsort(columns))]
        bin_counts = self._plain_encoding.matrix_bins[list(columns)].astype(codes.dtype)
        return np.minimum(codes, bin_counts[:, None], out=codes)

    def read_time_blocks(self, date_forms: DateForms | None) -> np.ndarray:
        """Return each row's bin of the timestamp, or without `date_forms` the row's own index."""
        if date_forms is None:
            return np.arange(len(self.info["label"]))
        return self.read_codes([date_forms.timestamp])[0].astype(int)

    def find_untested_columns(self, columns: Sequence[int]) -> list[int]:
        """Return the `columns` that vary in the table, but not in the folds' training rows."""
        codes = self.read_codes(columns)
        varies = (self._plain_encoding.matrix_bins[list(columns)] > 1) | (np.ptp(codes, axis=1) > 0)
        is_constant = np.ptp(codes[:, : self.training_row_count], axis=1) == 0
        return np.array(columns)[varies & is_constant].tolist()

    @cached_property
    def _first_column_batches(self) -> list[Batch]:
        return self._read_batches([0])

    @cached_property
    def _plain_encoding(self) -> Encoding:
        return replace(self.encoding, kept=None, dense=False, target_encoded=False)

    def _read_batches(self, columns: Sequence[int] | None = None) -> list[Batch]:
        """Return the training rows and any others: only `columns`, with no transform, if given."""
        assignment, (fold,) = self.assignment, self.assignment.folds
        if columns is not None:
            encoding = replace(self._plain_encoding, kept=tuple(sorted(columns)))
            assignment = replace(assignment, encoding=encoding)
        return [
            batch
            for slices in (fold.train, fold.valid)
            for batch in assembled(assignment, replace(fold, train=slices), is_training=True)
        ]


def _join_batches(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

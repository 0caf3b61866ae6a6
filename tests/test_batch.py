"""Several tables on one set of workers."""

import gc
import weakref

import numpy as np
import pytest

from raytune_xgb import tune_many
from raytune_xgb.driver.table import Table
from tests.tables import FEATURES, RANDOM, shop

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_batch_goes_on_past_a_failed_table_and_then_does_only_what_is_left(tmp_path):
    tables = {"north": shop(400, 1), "south": shop(900, 2), "east": shop(300).drop_columns("price")}
    settings = {
        "features": FEATURES,
        "trials": 3,
        "rounds": 8,
        "params": {"max_depth": 3},
        "out": tmp_path,
    }
    overrides = {"south": {"params": {"lambda": 7}}}
    first = tune_many(tables, "demand", overrides, **settings)
    assert list(first) == ["north", "south"]
    assert "'price'" in first.failures["east"]
    assert first["south"].best_params.items() >= {"max_depth": 3, "lambda": 7}.items()
    assert first.summary["state"].tolist() == ["finished", "finished", "failed"]

    rare = shop(300).set_column(6, "demand", [np.arange(300) % 2])
    second = tune_many(tables | {"east": rare}, "demand", overrides, **settings)
    assert (second.failures, second["east"].rows) == ({}, 300)
    assert second["east"].best_params["objective"] == "reg:squarederror"
    assert second["north"].records == first["north"].records


def test_many_small_tables_pass_from_rung_to_refit_without_a_hang(tmp_path):
    tables = {f"t{i}": shop(300 + i, i) for i in range(25)}
    assert len(tune_many(tables, "demand", trials=0, rounds=2, out=tmp_path, **RANDOM)) == 25


def test_a_table_is_freed_at_its_end_even_if_it_has_failed(tmp_path, monkeypatch):
    held, freed, save = [], [], Table.save

    def watched(table, action):
        gc.collect()
        freed.append([reference() is None for reference in held[:4]])
        # These own the references to Ray's copy of the table, and to its blocks.
        held.extend([weakref.ref(table.problem.profile.scans[0]), weakref.ref(table._store)])
        if table.run.name == "t0":
            raise OSError("The disk is full.")
        return save(table, action)

    monkeypatch.setattr(Table, "save", watched)
    tables = {f"t{i}": shop(300 + i, i) for i in range(5)}
    batch = tune_many(tables, "demand", features=FEATURES, trials=0, rounds=2, out=tmp_path)
    assert (list(batch.failures), freed[-1]) == (["t0"], [True] * 4)

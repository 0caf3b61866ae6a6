"""Time limits, lost files and the order of trials, in whole searches."""

import shutil
import threading

import pyarrow.parquet as pq
import pytest
from ray import tune as ray_tune

from raytune_xgb import Error, load_model, load_result, tune, tune_many
from raytune_xgb.driver.run import Run
from raytune_xgb.driver.table import Table
from raytune_xgb.search.table import TableSearch
from tests.tables import RANDOM, shop

pytestmark = pytest.mark.usefixtures("cluster")
SHORT = {"trials": 2, "rounds": 5} | RANDOM


def after(monkeypatch, owner, method, action):
    original = getattr(owner, method)

    def watched(self, *arguments):
        result = original(self, *arguments)
        action(self)
        return result

    monkeypatch.setattr(owner, method, watched)


def test_a_limit_that_ends_during_reading_is_an_error(tmp_path):
    with pytest.raises(Error, match="Not reached: `time_limit` ran out before the table was"):
        tune(shop(500), "demand", time_limit=0.001, out=tmp_path, **RANDOM)


def test_a_fit_that_the_limit_cuts_says_so_and_goes_on_with_more_time(tmp_path, monkeypatch):
    settings = {"trials": 0, "rounds": 60, "patience": None, "refit": False, "out": tmp_path}

    def run(limit):
        return tune(shop(2000), "demand", time_limit=limit, **settings, **RANDOM)

    with monkeypatch.context() as patch:
        # The time to wind up is past at once, whatever the machine's speed.
        after(patch, TableSearch, "begin", lambda search: setattr(search, "_wind_up", 0))
        cut = run("1h")
        assert run("1h").records == cut.records
    assert (cut.best_rounds, cut.trials["stopped_by"].tolist()) == (10, ["time_limit"])
    assert any("it stopped the winner at round 10" in note for note in cut.notes)
    in_service = []
    after(monkeypatch, Table, "encode", lambda _: in_service.append(load_model(tmp_path)))
    whole = run("2h")
    assert in_service[0].booster.num_boosted_rounds() == 10
    assert (whole.winner.outcome.rounds, whole.trials["stopped_by"].tolist()) == (60, ["rounds"])
    assert not any("time_limit" in note for note in whole.notes)


def test_a_limited_search_records_the_trials_that_it_tried_on_all_folds(tmp_path):
    settings = RANDOM | {"validation": {"folds": 3}, "trials": 100_000, "time_limit": "15s"}
    result = tune(shop(2000), "demand", out=tmp_path, **settings)
    tried = len(result.records)
    assert (result.summary.trials, result.summary.time_limit, result.rows) == (tried, 15, 2000)
    assert any(f"it tried {tried} of 100,000 trials" in note for note in result.notes)
    assert {len(record.outcome.fold_scores) for record in result.records} == {3}


def test_losing_the_test_table_costs_only_its_score(tmp_path, monkeypatch):
    test, out = tmp_path / "test.parquet", tmp_path / "out"
    pq.write_table(shop(100, 1), test)
    with monkeypatch.context() as patch:
        after(patch, Table, "encode", lambda _: test.rename(tmp_path / "away"))
        result = tune(shop(500), "demand", test=test, out=out, **SHORT)
    assert (result.test_scores, load_model(out).features) == (None, RANDOM["features"])
    assert any("`test` was not scored" in note for note in result.notes)
    (tmp_path / "away").rename(test)
    again = tune(shop(500), "demand", test=test, out=out, **SHORT)
    assert (again.records, list(again.test_scores)) == (result.records, ["rmse"])


@pytest.mark.parametrize("refit", [False, True])
def test_a_folder_that_is_removed_in_mid_run_is_written_again(tmp_path, monkeypatch, refit):
    after(monkeypatch, Run, "record", lambda _: shutil.rmtree(tmp_path / "out"))
    result = tune(shop(500), "demand", refit=refit, out=tmp_path / "out", **SHORT)
    assert (len(load_result(result.out).trials), result.model.booster.num_boosted_rounds()) == (
        2,
        5,
    )


def test_one_table_trains_while_another_is_being_encoded(tmp_path, monkeypatch):
    saved = threading.Event()

    def wait_for_the_first(table):
        assert table.run.name == "first" or saved.wait(60)

    after(monkeypatch, Table, "encode", wait_for_the_first)
    after(monkeypatch, Table, "save", lambda _: saved.set())
    assert not tune_many(
        {"first": shop(300), "second": shop(400)}, "demand", out=tmp_path, **SHORT
    ).failures


def test_one_seed_gives_one_answer_and_tune_sees_real_parameters_and_scores(tmp_path, monkeypatch):
    grids, fit = [], ray_tune.Tuner.fit
    monkeypatch.setattr(ray_tune.Tuner, "fit", lambda tuner: grids.append(fit(tuner)))
    one, other = (
        tune(shop(15_000), "demand", trials=16, rounds=40, out=tmp_path / name, **RANDOM)
        for name in "ab"
    )
    assert "packed" in {record.placement for record in one.records}
    columns = one.trials.columns.drop("seconds")
    assert one.trials[columns].round(9).equals(other.trials[columns].round(9))
    assert one.model.booster.save_raw() == other.model.booster.save_raw()
    seen = {(r.config.get("eta"), r.metrics.get("rmse")) for r in grids[0]}
    assert seen >= {(r.config.params["eta"], r.outcome.scores["rmse"]) for r in one.records}

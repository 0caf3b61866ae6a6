import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import xgboost as xgb
from deltalake import write_deltalake

from raytune_xgb import Error, load_result, tune
from raytune_xgb.driver.boosters import Boosters
from raytune_xgb.files import locate
from raytune_xgb.job.params import Range
from raytune_xgb.runs.lock import locked
from tests.tables import shop

pytestmark = pytest.mark.usefixtures("cluster")
SETTINGS = {"features": ["price", "rating", "city"], "trials": 4, "rounds": 6}


@pytest.fixture(scope="module")
def original(cluster, tmp_path_factory):
    """A finished run on version 0 of a table that has since grown."""
    root = tmp_path_factory.mktemp("resume")
    write_deltalake(root / "table", shop(600))
    result = tune(root / "table", "demand", out=root / "v{version}", **SETTINGS)
    shutil.copytree(root / "table", root / "unchanged")
    write_deltalake(root / "table", shop(200, 1), mode="append")
    return root, result


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original[0] / "v0", tmp_path / "out")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_returns_as_it_is_under_another_cluster_or_limit(original, out):
    before = contents(out)
    again = tune(
        original[0] / "unchanged",
        "demand",
        out=out,
        cluster={"memory": 1},
        time_limit=0.001,
        **SETTINGS,
    )
    assert again.records == original[1].records
    assert contents(out) == before


def test_an_unfinished_run_keeps_its_trials_space_and_version_even_after_a_full_disk(
    original, out, monkeypatch
):
    monkeypatch.setattr("raytune_xgb.search.space.DEFAULT_SPACE", {"max_depth": Range(1, 2)})
    (out / "result.json").unlink()
    (out / "trials" / "0-00002.json").unlink()
    kept = load_result(out)
    assert (kept.finished, len(kept.trials)) == (False, 3)
    with pytest.raises(Error, match="has no model yet"):
        _ = kept.model

    # A folder in a file's way fails the write at the very end, as a full disk would.
    (out / "model" / "booster.ubj").unlink()
    (out / "model" / "booster.ubj").mkdir()
    with pytest.raises(Error, match=r"Cannot write .* run the same job again"):
        tune(original[0] / "table", "demand", out=out, **SETTINGS)
    (out / "model" / "booster.ubj").rmdir()

    monkeypatch.delattr("raytune_xgb.store.data_profile.scan_data")  # the profile is not read again
    result = tune(original[0] / "table", "demand", out=out, **SETTINGS | {"trials": 6})
    assert result.trials["trial"].tolist() == list(range(6))
    assert all(record in result.records for record in kept.records)
    assert all(r.config.params.keys() == kept.manifest.space.keys() for r in result.records)
    assert result.rows == 600


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("table", {}, "at version 0 and is now .* at version 1"),
        ("unchanged", {"rounds": 7}, "`rounds` was 6 and is now 7"),
        ("unchanged", {"params": {"max_depth": 2}}, "`params` was {}"),
        ("unchanged", {"test": shop(10)}, "`test` was not given"),
    ],
)
def test_another_job_in_the_same_folder_is_refused(original, out, table, change, message):
    before = contents(out)
    with pytest.raises(Error, match=message):
        tune(original[0] / table, "demand", out=out, **SETTINGS | change)
    assert contents(out) == before


def test_a_live_folder_is_refused_here_and_from_another_machine(original, out, monkeypatch):
    def extend():
        tune(original[0] / "unchanged", "demand", out=out, **SETTINGS | {"trials": 9})

    with locked(locate(out)):
        for temporary in (tempfile.gettempdir(), str(out.parent)):
            monkeypatch.setattr(tempfile, "tempdir", temporary)
            with pytest.raises(Error, match="Another process is running"):
                extend()
    (out / "owner").write_text("elsewhere")
    with pytest.raises(Error, match="elsewhere is running"):
        extend()


def test_a_folder_of_format_1_opens_whole():
    result = load_result(Path(__file__).parent / "format-1")
    table, expected = shop(3, seed=7), [0.4571536, 0.205352, 0.205352]
    assert (result.manifest.format, len(result.trials), result.rows, result.plan.rows) == (
        1,
        3,
        400,
        400,
    )
    assert result.model.predict_proba(table)[:, 1] == pytest.approx(expected)


def test_a_terminated_final_fit_goes_on_from_its_checkpoint(tmp_path, monkeypatch, capfd):
    def stop(*arguments):
        save(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    def fit():
        params = {"subsample": 0.5, "max_depth": 2}
        return tune(
            shop(20_000),
            "demand",
            features=["price", "stock"],
            params=params,
            trials=0,
            validation=False,
            rounds=2500,
            out=tmp_path,
        )

    save = Boosters.keep
    monkeypatch.setattr("raytune_xgb.search.table.CHECKPOINT_SECONDS", 0.2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Boosters, "keep", stop)
        fit()
    assert f"`out` set to {tmp_path}" in "".join(capfd.readouterr())
    (checkpoint,) = (tmp_path / "work").iterdir()
    booster = xgb.Booster(model_file=bytearray(checkpoint.read_bytes()))
    assert 0 < booster.num_boosted_rounds() <= 2500
    # A mark on the checkpoint reaches the model only if the fit goes on from it.
    booster.set_attr(mark="kept")
    checkpoint.write_bytes(booster.save_raw())
    (tmp_path / "trials" / "0-00000.json").unlink(missing_ok=True)
    final = fit().model.booster
    assert (final.num_boosted_rounds(), final.attr("mark")) == (2500, "kept")

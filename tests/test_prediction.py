from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from typer.testing import CliRunner

from raytune_xgb import Error, cli
from raytune_xgb.model import prediction
from raytune_xgb.model.prediction import write_predictions
from tests.tables import shop


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    table = shop(300_000).append_column("key", [np.arange(300_000)])
    file = tmp_path_factory.mktemp("new") / "rows.parquet"
    pq.write_table(table, file, row_group_size=100_000)
    return str(file), table


@pytest.mark.parametrize(
    ("format", "on_ray"), [("parquet", False), ("delta", False), ("parquet", True)]
)
def test_predictions_keep_their_keys(finished, rows, tmp_path, monkeypatch, format, on_ray):
    if on_ray:
        monkeypatch.setattr(prediction, "ROWS_WITHOUT_RAY", 0)
    dest = str(tmp_path / "new" / "scored")
    assert write_predictions(finished.model, rows[0], dest, ["key"], format=format) == 300_000
    written = (
        pa.table(DeltaTable(dest).scan()).sort_by("key")
        if format == "delta"
        else pq.read_table(dest)
    )
    assert written.column_names == ["key", "prediction"]
    assert written["key"].equals(rows[1]["key"])
    assert np.array_equal(written["prediction"], finished.model.predict(rows[1]))


def test_unknown_categories_are_counted_on_ray_too(finished, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "ROWS_WITHOUT_RAY", 0)
    table = rows[1].set_column(4, "city", [np.where(np.arange(300_000) % 3, "Oslo", "Rome")])
    pq.write_table(table, tmp_path / "new.parquet", row_group_size=100_000)
    with pytest.warns(UserWarning, match="Of 300,000 rows.* 100,000 in 'city'"):
        write_predictions(finished.model, str(tmp_path / "new.parquet"), str(tmp_path / "a"))


def test_a_damaged_file_is_named_from_a_ray_task_too(finished, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "ROWS_WITHOUT_RAY", 0)
    content = Path(rows[0]).read_bytes()
    (tmp_path / "damaged.parquet").write_bytes(
        bytes(len(content) // 2) + content[len(content) // 2 :]
    )
    with pytest.raises(Error, match=r"^Cannot read .*damaged.parquet as Parquet"):
        write_predictions(finished.model, str(tmp_path / "damaged.parquet"), str(tmp_path / "a"))
    assert not (tmp_path / "a").exists()


def test_the_command_adds_contributions_that_sum_to_the_prediction(finished, tmp_path):
    pq.write_table(shop(50), tmp_path / "rows.parquet")
    paths = [finished.out, str(tmp_path / "rows.parquet"), str(tmp_path / "scored.parquet")]
    assert (
        CliRunner().invoke(cli.app, ["predict", *paths, "--keep", "day,city", "--shap"]).exit_code
        == 0
    )
    frame = pq.read_table(paths[2]).to_pandas()
    assert list(frame)[:4] == ["day", "city", "prediction", "shap_price"]
    np.testing.assert_allclose(frame.iloc[:, 3:].sum(axis=1), frame["prediction"], rtol=1e-4)


def test_mistakes_are_refused_and_nothing_is_written_over(finished, rows, tmp_path):
    with pytest.raises(Error, match="exists already"):
        write_predictions(finished.model, rows[0], rows[0])
    with pytest.raises(Error, match="Did you mean 'key'"):
        write_predictions(finished.model, rows[0], str(tmp_path / "a"), ["keys"])
    with pytest.raises(Error, match="needs 'price'"):
        write_predictions(finished.model, shop(5).drop_columns("price"), str(tmp_path / "a"))
    with pytest.raises(Error, match="'price' is text here"):
        write_predictions(
            finished.model, shop(1).set_column(1, "price", [["low"]]), str(tmp_path / "a")
        )
    with pytest.raises(Error, match=r"^Column 'price' is date here"):
        table = shop(1).set_column(1, "price", shop(1)["day"])
        write_predictions(finished.model, table, str(tmp_path / "a"), format="delta")
    with pytest.raises(Error, match="needs another name"):
        write_predictions(finished.model, rows[0], str(tmp_path / "a.csv"))
    folder = Path(rows[0]).parent
    with pytest.raises(Error, match="part of the table"):
        write_predictions(finished.model, str(folder), str(folder / "a.parquet"))
    assert list(tmp_path.iterdir()) == []

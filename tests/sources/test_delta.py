import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from raytune_xgb import Error, Job
from raytune_xgb.sources.delta import check_features
from raytune_xgb.sources.opening import open_source
from raytune_xgb.store.roles import assign_roles
from tests.sources.reading import read


def test_tables_written_by_spark_and_databricks(shared_data):
    expected = json.loads((shared_data / "delta" / "expected.json").read_text())["tables"]
    assert len(expected) >= 9
    for name, facts in expected.items():
        source = open_source(shared_data / "delta" / name)
        table = read(source)
        total = sum(value or 0 for value in table[facts["sum"]["column"]].to_pylist())
        assert (source.version, source.schema.names) == (facts["version"], facts["columns"]), name
        assert source.rows == table.num_rows == facts["row_count"], name
        assert total == Decimal(facts["sum"]["value"]), name
        if name == "type-widening":  # deltalake cannot scan it
            continue
        flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        scanned = pa.table(DeltaTable(shared_data / "delta" / name).scan()).select(flat)
        table = table.select(flat)
        assert sorted(map(str, table.to_pylist())) == sorted(map(str, scanned.to_pylist())), name


def commit(folder, *actions):
    version = DeltaTable(folder).version() + 1
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def retyped(folder, **types):
    fields = [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in types.items()]
    return {
        "metaData": {
            "id": DeltaTable(folder).metadata().id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": {},
        }
    }


def test_widened_columns_keep_their_values(shared_data):
    folder = shared_data / "delta" / "type-widening"
    stored = [row for file in folder.glob("*.parquet") for row in pq.read_table(file).to_pylist()]
    table = read(open_source(folder))
    assert table.schema.field("byte_decimal").type == pa.decimal128(11, 1)
    assert table.schema.field("date_timestamp_ntz").type == pa.timestamp("us")
    for name in table.column_names[:-1]:
        assert sorted(table[name].to_pylist()) == sorted(row[name] for row in stored), name
    days = [str(row["date_timestamp_ntz"])[:10] for row in stored]
    assert sorted(str(time)[:10] for time in table["date_timestamp_ntz"].to_pylist()) == sorted(
        days
    )


@pytest.mark.parametrize("name", ["dv-with-columnmapping", "table_with_deletion_logs"])
@pytest.mark.parametrize(
    "features", [["typeWidening"], ["variantType", "variantShredding-preview"]]
)
def test_rows_stay_deleted_beside_features_that_deltalake_lacks(
    shared_data, tmp_path, name, features
):
    folder = shutil.copytree(
        shared_data / "delta" / name, tmp_path / "t", copy_function=shutil.copyfile
    )
    (folder / "_delta_log").chmod(0o755)
    expected = read(open_source(folder))
    commit(folder, protocol(*DeltaTable(folder).protocol().reader_features, *features))
    assert read(open_source(folder)) == expected


@pytest.mark.parametrize("features", [["variantType-preview"], ["variantType", "variantShredding"]])
def test_a_variant_column_is_refused_only_if_it_is_used(tmp_path, features):
    variant = [{"metadata": b"\x01", "typed_value": 5}] * 2
    write_deltalake(tmp_path, pa.table({"n": [1, 2], "y": [3, 4], "v": variant}))
    commit(tmp_path, protocol(*features), retyped(tmp_path, n="long", y="long", v="variant"))
    source = open_source(tmp_path)
    assert read(source, ["n"]).to_pydict() == {"n": [1, 2]}
    assert assign_roles(Job(data=tmp_path, target="y", drop="v"), source).features == ("n",)
    with pytest.raises(Error, match=r"cannot be used: 'v'.*`drop`"):
        assign_roles(Job(data=tmp_path, target="y"), source)


def test_an_unknown_feature_is_refused_with_the_way_round():
    with pytest.raises(Error, match=r"'geospatial'.*Spark DataFrame.*DROP FEATURE"):
        check_features("t", ["deletionVectors", "geospatial"])


def test_a_throttled_log_is_tried_again(tmp_path, monkeypatch):
    write_deltalake(tmp_path, pa.table({"n": [1]}))
    failures = [OSError("Server returned non-2xx status code: 503 SlowDown")]

    def load(*arguments):
        if failures:
            raise failures.pop()
        return DeltaTable(*arguments)

    monkeypatch.setattr("raytune_xgb.sources.delta.DeltaTable", load)
    assert (open_source(tmp_path).rows, failures) == (1, [])


def test_a_vacuumed_file_is_named(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1]}))
    source = open_source(tmp_path)
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(Error, match=r"is gone.*VACUUM"):
        read(source)


def test_a_version_is_pinned(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1, 2]}))
    before = open_source(tmp_path)
    write_deltalake(tmp_path, pa.table({"n": [3]}), mode="overwrite")
    latest, pinned = open_source(tmp_path), open_source(tmp_path, version=0)
    assert read(before) == read(pinned) == pa.table({"n": [1, 2]})
    assert (latest.version, read(latest)) == (1, pa.table({"n": [3]}))
    assert before.fingerprint() == pinned.fingerprint() != latest.fingerprint()
    with pytest.raises(Error, match="at version 7"):
        open_source(tmp_path, version=7)


def test_a_shallow_clone_reads_its_origins_files(tmp_path):
    write_deltalake(tmp_path / "origin", pa.table({"n": [1, 2]}))
    (log,) = (tmp_path / "origin" / "_delta_log").glob("*.json")
    (folder := tmp_path / "clone" / "_delta_log").mkdir(parents=True)
    (folder / log.name).write_text(
        log.read_text().replace('"part-', f'"file:{tmp_path}/origin/part-')
    )
    assert read(open_source(tmp_path / "clone")) == pa.table({"n": [1, 2]})


def test_a_table_with_every_row_deleted_keeps_its_schema(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1], "city": ["Oslo"]}), partition_by=["city"])
    DeltaTable(tmp_path).delete()
    source = open_source(tmp_path)
    assert (source.schema.names, source.rows) == (["n", "city"], 0)


@pytest.mark.parametrize("name", ["my table", "größe #1"])
def test_a_folder_may_have_any_name(tmp_path, name):
    write_deltalake(tmp_path / "table", pa.table({"n": [1]}))
    assert open_source((tmp_path / "table").rename(tmp_path / name)).rows == 1


@pytest.mark.parametrize("data", ["", "*", "ab/city=Oslo", "ab/**/*.parquet"])
def test_its_files_are_not_taken_for_plain_parquet(tmp_path, data):
    write_deltalake(tmp_path / "ab", pa.table({"n": [1], "city": ["Oslo"]}), partition_by=["city"])
    with pytest.raises(Error, match=r"Delta table .*/ab, which hold deleted rows"):
        open_source(tmp_path / data)

"""File formats besides Parquet and CSV, and directories that a table format manages."""

import json
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from raytune_xgb import Error
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import TypeHints
from tests.sources.reading import read

FRAME = pd.DataFrame({"count": [1, 2], "price": [1.5, None], "city": ["Köln", "Lima"]})
WRITERS = {
    "a.feather": lambda path: FRAME.to_feather(path),
    "a.orc": lambda path: FRAME.to_orc(path),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.csv.zip": lambda path: FRAME.to_csv(path, index=False),
}


def write_parquet(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": [1]}), path)


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_read_with_its_partitions(tmp_path, name):
    for year in (2025, 2026):
        (tmp_path / f"year={year}").mkdir()
        WRITERS[name](tmp_path / f"year={year}" / name)
    expected = {key: values * 2 for key, values in pa.table(FRAME).to_pydict().items()}
    assert read(open_source(tmp_path)).to_pydict() == expected | {"year": [2025, 2025, 2026, 2026]}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.xlsx", "is a spreadsheet"),
        ("a.avro", "is Avro"),
        ("a.pkl", "is a pickle"),
        ("a.csv.xz", "neither gzip nor ZIP"),
        ("a.feather", "as Feather"),
        ("a.json", "as JSON Lines"),
        ("a.zip", "as a ZIP archive"),
    ],
)
def test_unreadable_file_is_named_by_its_format(tmp_path, name, message):
    (tmp_path / name).write_text("[1, 2]")
    with pytest.raises(Error, match=message):
        open_source(tmp_path / name)


def test_archive_with_several_files_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("train.csv", "test.csv", "__MACOSX/._test.csv"):
            archive.writestr(name, "x\n1\n")
    with pytest.raises(Error, match=r"holds 'train.csv', 'test.csv'\."):
        open_source(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("marker", "file", "table_format"),
    [
        ("metadata/00001-a.metadata.json", "data/day=1/a.parquet", "Iceberg table"),
        ("metadata/v1.metadata.json", "data/0101/0110/a.parquet", "Iceberg table"),
        (".hoodie/hoodie.properties", "2025/01/31/a.parquet", "Hudi table"),
        ("_spark_metadata/0", "day=1/a.parquet", "Spark streaming sink"),
    ],
)
def test_files_of_a_table_format_are_rejected(tmp_path, marker, file, table_format):
    table = tmp_path / "table"
    write_parquet(table / file)
    assert open_source(table).rows == 1
    (table / marker).parent.mkdir()
    (table / marker).write_text("{}")
    for path in (table, (table / file).parent, table / "**/*.parquet", tmp_path):
        with pytest.raises(Error, match=f"the {table_format} {table},"):
            open_source(path)


@pytest.mark.parametrize("feature", ["catalogManaged", "geospatial"])
def test_delta_table_that_needs_spark_says_so(tmp_path, feature):
    write_deltalake(tmp_path, pa.table({"x": [1]}))
    log = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = {
        key: value
        for line in log.read_text().splitlines()
        for key, value in json.loads(line).items()
    }
    actions["metaData"]["configuration"] = {"delta.enableInCommitTimestamps": "true"}
    actions["protocol"] = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": [feature],
        "writerFeatures": [feature, "inCommitTimestamp"],
    }
    log.write_text("\n".join(json.dumps({key: value}) for key, value in actions.items()))
    with pytest.raises(Error, match="name in the catalog"):
        open_source(tmp_path)


def test_versions_in_directory_names_and_categorical_csv_columns_stay_distinct(tmp_path):
    for release in ("1.1", "1.10"):
        write_parquet(tmp_path / "hive" / f"release={release}" / "a.parquet")
    assert set(read(open_source(tmp_path / "hive"))["release"].to_pylist()) == {"1.1", "1.10"}
    (tmp_path / "a.csv").write_text("release,store\n1.1,3\n1.10,3.0\n")
    source = open_source(tmp_path / "a.csv", hints=TypeHints(categorical=["release", "store"]))
    assert read(source).to_pydict() == {"release": ["1.1", "1.10"], "store": [3, 3]}

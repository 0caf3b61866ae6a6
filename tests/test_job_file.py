import datetime as dt
import traceback

import pytest

from raytune_xgb import Error
from raytune_xgb.job import Job
from raytune_xgb.job.file import MOST_BYTES, merged, parse_yaml, read_job_file
from raytune_xgb.job.params import Range

JOB = "data: shop.csv\ntarget: größe\nparams:\n  eta: {low: 1e-3, high: 3E-1, log: true}\n"
SETTINGS = {
    "data": "shop.csv",
    "target": "größe",
    "params": {"eta": {"low": 0.001, "high": 0.3, "log": True}},
}


@pytest.fixture
def read(tmp_path):
    def settings(content):
        file = tmp_path / "job.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job_file(str(file))

    return settings


@pytest.mark.parametrize(
    "content",
    [JOB, "\ufeff" + JOB.replace("\n", "\r\n"), JOB.encode("utf-16"), f"---\n# Sales\n{JOB}...\n"],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == SETTINGS


def test_no_is_a_name_unless_it_sets_a_switch(read):
    job = Job(
        **read(
            "data: a\ntarget: no\ndrop: [on, 007]\nmonotone: {off: 1}\nrefit: No\n"
            "where: [country, =, NO]\nparams: {eta: {low: .1, high: .2, log: no}}"
        )
    )
    assert (job.target, job.drop, job.monotone) == ("no", ("on", "007"), {"off": 1})
    assert job.where == ((("country", "=", "NO"),),)
    assert (job.refit, job.params["eta"]) == (False, Range(0.1, 0.2))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-1_000", -1000),
        ("010", "010"),
        ("1:30", "1:30"),
        ("off", False),
        ("", None),
        ("2026-01-31", dt.date(2026, 1, 31)),
    ],
)
def test_values(text, value):
    assert parse_yaml(text, "--flag") == value


def test_aliases_and_merges(read):
    settings = read("a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: *b, x: 4}\n")
    assert (settings["b"], settings["c"]) == ({"x": 1, "y": 3}, {"x": 4, "y": 3})


def bomb(template):
    levels = (template.format(i + 1, ", ".join([f"*n{i}"] * 9)) for i in range(30))
    return "n0: &n0 {a: 1}\n" + "\n".join(levels)


REFUSED = {
    "line 2: YAML allows no tabs": "params:\n\teta: 0.1\n",
    "line 5: 'target' is given twice": JOB + "target: other\n",
    "line 1: 'eta' is given twice": "params: {eta: 1, 'eta': 2}",
    "line 6: over 100,000 values": bomb("n{0}: &n{0} [{1}]"),
    "counting what aliases repeat": bomb("n{0}: &n{0} {{<<: [{1}]}}"),
    "line 1: over 100,000 values": "drop: &a [*a]",
    "nested too deeply": "drop: " + "[" * 2000,
    "limit of 1,000,000": "#" * (MOST_BYTES + 1),
    "Save it as UTF-8": JOB.encode("cp1252"),
    'such as ">="': "where: [day, >=, 3]",
    "date that does not exist": "where: [day, '=', 2026-02-30]",
    "constructor for the tag": "data: !!python/name:os.getcwd",
    "must hold settings": "a,b\n1,2\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes_are_named(read, message):
    with pytest.raises(Error, match=message):
        read(REFUSED[message])


@pytest.mark.parametrize("value", ["*s3cr3t", "!s3cr3t", "'s3cr3t", "s3cr3t: x", "!!int s3cr3t"])
def test_an_error_does_not_quote_a_credential(read, value):
    with pytest.raises(Error) as caught:
        read(f"storage_options:\n  aws_secret_access_key: {value}\n")
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_overrides_merge_by_key_and_replace_a_range_whole():
    shared = {"trials": 5, "params": {"eta": {"low": 0.1, "high": 1}, "gamma": 1}}
    assert merged(shared, {"params": {"eta": {"choices": [0.2]}}}) == {
        "trials": 5,
        "params": {"eta": {"choices": [0.2]}, "gamma": 1},
    }

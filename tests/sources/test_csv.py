import datetime as dt
import gzip
import random
import re

import pytest

from raytune_xgb import Error
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import TypeHints
from tests.sources.reading import read

CLEAN = "day,city,price,sold\n2026-01-02,Köln,1.5,yes\n2026-01-03,,2.25,no\n2026-01-04,Lima,,no\n"
ROWS = {
    "day": [dt.date(2026, 1, day) for day in (2, 3, 4)],
    "city": ["Köln", None, "Lima"],
    "price": [1.5, 2.25, None],
    "sold": ["yes", "no", "no"],
}


@pytest.fixture
def csv(tmp_path):
    def opened(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_source(tmp_path / name)

    return opened


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\xa0,\u202f"),
        CLEAN.replace("Köln", '"Köln"\xa0').replace("Lima", '\xa0"Lima"'),
        "Sales of January\n\n" + CLEAN + "\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("Lima,,", "Lima,#N/A,"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_files_as_people_save_them(csv, text):
    assert read(csv(text)).to_pydict() == ROWS


def test_names_of_files(csv):
    csv("other\n1\n", "a1.csv")
    assert read(csv(CLEAN, "a[1].CSV")).to_pydict() == ROWS
    assert read(csv(gzip.compress(CLEAN.encode()), "a.csv.gz")).to_pydict() == ROWS


def test_values_keep_their_meaning(csv):
    table = read(csv(",tag,zip,sex,open\n0,#1,01234,F,True\n1,a,99999,F,FALSE\n"))
    assert table.to_pydict() == {
        "Unnamed: 0": [0, 1],
        "tag": ["#1", "a"],
        "zip": ["01234", "99999"],
        "sex": ["F", "F"],
        "open": [True, False],
    }


def test_the_last_row_counts_for_the_type(csv):
    source = csv("a,b\n" + "1,2\n" * 300_000 + "1.5,2\n")
    assert [piece.read(["a"])["a"][-1].as_py() for piece in source.pieces()] == [1, 1.5]


def test_files_of_a_folder_are_matched_by_column_name(csv, tmp_path):
    (tmp_path / "0.csv").write_text("a,b\n")
    csv("a,b\n1,\n", "1.csv")
    csv("b;a\n2;0.5\n", "2.csv")
    assert read(open_source(tmp_path)).to_pydict() == {"a": [1, 0.5], "b": [None, 2]}


def test_infinities_and_times(csv):
    table = read(csv("x,at,zoned\ninf,2026-01-02 10:00,2026-01-02T10:00:00+02:00\n1.5,,\n"))
    assert table.to_pylist()[0] == {
        "x": float("inf"),
        "at": dt.datetime(2026, 1, 2, 10),
        "zoned": dt.datetime(2026, 1, 2, 8, tzinfo=dt.UTC),
    }


@pytest.mark.parametrize(
    "value",
    ["01/02/2026", "01-02-26 10:00:00", "31/02/2026", "1/13/55", "1,234", "1.234", "(1.5)", "1.5-"],
)
def test_unclear_notations_are_not_guessed_nor_taken_for_categories(csv, value):
    source = csv(f"x;n\n{value};1\n{value};2\n")
    assert read(source, ["n"]).to_pydict() == {"n": [1, 2]}
    with pytest.raises(Error, match=rf"'x'.*{re.escape(value)}.*`drop`"):
        read(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "2026-01-05,Oslo\n", "number of fields"),
        (CLEAN + "2026-01-05,Oslo,1,5,no\n", "number of fields"),
        (CLEAN + "  \r\n2026-01-05,Oslo\n", "number of fields"),
        (CLEAN.replace("\n", "\r\n", 1) + "2026-01-05,Oslo,1,5,no\n", "number of fields"),
        ("a,b\nkg,m\n1,2\n3,4\n", "'kg', 'm', above columns of numbers"),
        (f"```csv\n{CLEAN}```\n", "notes"),
        ("a,,,\n1,2,3,4\n5,6,7,8\n", "above the header"),
    ],
)
def test_what_cannot_be_read_names_the_cause(csv, content, message):
    with pytest.raises(Error, match=message):
        csv(content)


@pytest.mark.parametrize("content", ["3,4\n5,6\n", "a,b\n3,4\n5,6,7\n"])
def test_no_row_of_a_folder_is_taken_for_a_header(csv, tmp_path, content):
    csv("a,b\n1,2\n", "1.csv")
    (tmp_path / "2.csv").write_text(content)
    with pytest.raises(Error, match=r"2\.csv shares no column"):
        open_source(tmp_path)


def test_a_piece_takes_only_its_own_rows_to_a_worker(csv, cluster):
    import ray

    *_, last = csv("a,b\n" + "1,x\n" * 2**18 + "2,y\n").pieces()
    sent = ray.put(last)
    assert ray.experimental.get_local_object_locations([sent])[sent]["object_size"] < 10_000
    assert ray.get(sent).read(["a", "b"]).to_pydict() == {"a": [2], "b": ["y"]}


@pytest.mark.parametrize(
    "value", ["1.10", "01234", "7", "1e3", "TRUE", "2026-01-05", "01/02/2026", "1,50", "(1.5)"]
)
def test_columns_named_as_text_stay_as_written(tmp_path, value):
    (tmp_path / "zip=007").mkdir()
    (tmp_path / "zip=007/a.csv").write_text(f';x;n\n1;"{value}";1\n2;;2\n')
    source = open_source(tmp_path, hints=TypeHints(["x", "zip", "Unnamed: 0", "absent"]))
    assert read(source).to_pydict() == {
        "Unnamed: 0": ["1", "2"],
        "x": [value, None],
        "n": [1, 2],
        "zip": ["007", "007"],
    }


@pytest.mark.parametrize("value", ["1.10", "7", "TRUE", "2026-01-05"])
def test_text_in_one_file_makes_a_column_text_in_all(csv, tmp_path, value):
    csv(f"x,n\n{value},1\n", "1.csv")
    csv("x,n\nbeta,2\n", "2.csv")
    assert read(open_source(tmp_path)).to_pydict() == {"x": [value, "beta"], "n": [1, 2]}


TITLES = [
    "",
    "Sales\n",
    "Sales,,,\n",
    ",,,\n",
    ",Sales,,\n\n,,,\n",
    '"Sales\nof May",,,\nExported:,2026-01-05,by Ann,\n',
    "Sales\n\nAll shops,,,\n",
    "   \nSales,,,\n \n",
]


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_titles_blank_lines_and_line_ends_change_nothing(csv, title, delimiter):
    text = (title + CLEAN).replace(",", delimiter)
    text = text if delimiter == "," else text.replace(".", ",")
    assert read(csv(text)).to_pydict() == ROWS
    ends = random.Random(text).choices(["\n", "\r\n", "\r", "\n  \n", "\r\n \t \r\n"], k=20)
    untidy = "".join(map("".join, zip(text.splitlines(), ends, strict=False)))
    assert read(csv(untidy)).to_pydict() == ROWS
    assert read(csv(gzip.compress(untidy.encode()), "a.csv.gz")).to_pydict() == ROWS


@pytest.mark.parametrize("odd", ["   \n", "\r\n", "\r"])
@pytest.mark.parametrize("at", [0, 1, 2, 30_000, 40_001])
def test_one_odd_line_anywhere_loses_no_row(csv, odd, at):
    lines = ["n,x\n", *(f"{i},a\n" for i in range(40_000))]
    lines.insert(at, odd)
    assert read(csv("".join(lines))).to_pydict() == {"n": list(range(40_000)), "x": ["a"] * 40_000}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("a;b\n1,5;2\n3,5;4\n", {"a": [1.5, 3.5], "b": [2, 4]}),
        ("a\tb\n1,5\t2,5\n3,5\t4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("a\n1,5\n2,5\n", {"a": [1.5, 2.5]}),
        ("a\n1,5\n2\n", {"a": [1.5, 2]}),
        ("a, kg;b, m\n1,5;2,5\n3,5;4,5\n", {"a, kg": [1.5, 3.5], "b, m": [2.5, 4.5]}),
        ("Sales;\na;b\n1,5;2,5\n3,5;4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("a;b\n1,234;0,5\n2,345;1\n", {"a": [1.234, 2.345], "b": [0.5, 1]}),
        ("a;b\n1.234;0.5\n2.345;1\n", {"a": [1.234, 2.345], "b": [0.5, 1]}),
        ("a,b\n1.234,1\n2.345,2\n", {"a": [1.234, 2.345], "b": [1, 2]}),
        ("a,b\nx,1;2\ny,3;4\n", {"a": ["x", "y"], "b": ["1;2", "3;4"]}),
        ("a;b\n  \n1,5;2,5\n3,5;4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("a,b\nNA,NA\n1,2\n3,4\n", {"a": [None, 1, 3], "b": [None, 2, 4]}),
        ("a, b\n1, NA\n2, 2.5\n", {"a": [1, 2], "b": [None, 2.5]}),
        (",x\n0,beta\n1,1.10\n2,2.0\n", {"Unnamed: 0": [0, 1, 2], "x": ["beta", "1.10", "2.0"]}),
        ("a,b,\n1,x,y\n2,3,z\n", {"a": [1, 2], "b": ["x", "3"], "Unnamed: 2": ["y", "z"]}),
        ("Sales,,\nshop,2025,2026\n1,2,3\n", {"shop": [1], "2025": [2], "2026": [3]}),
    ],
)
def test_the_delimiter_the_header_and_the_decimal_mark_are_told_apart(csv, text, expected):
    assert read(csv(text)).to_pydict() == expected


@pytest.fixture
def column(tmp_path):
    """Read values as a column, each from a file of its own, with a missing value before them."""

    def values(*written):
        for i, value in enumerate(["", *written]):
            (tmp_path / f"{i}.csv").write_text(f"x;n\n{value};{i}\n", encoding="utf-8")
        table = read(open_source(tmp_path))
        assert table["n"].to_pylist() == list(range(len(written) + 1))
        return table["x"].to_pylist()[1:]

    return values


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1,234", "-0,5", "7", "1,5E-03", "NA"], [1.234, -0.5, 7, 0.0015, None]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "1.5"], [1.234, 1.5]),
        (["1\u00a0234,5", "\u22122,5"], [1234.5, -2.5]),
        (["192.168.100.101"], ["192.168.100.101"]),
        (["2026-01-05 early shift"], ["2026-01-05 early shift"]),
        (["1.2.3", "1.10"], ["1.2.3", "1.10"]),
        (["10.11.12", "10.14.06"], ["10.11.12", "10.14.06"]),
    ],
)
def test_numbers_are_decided_over_all_files(column, written, expected):
    assert column(*written) == expected


@pytest.mark.parametrize(
    "day",
    [
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%-d %b %Y",
        "%b %-d, %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%d/%m/%Y",
        "%-m/%-d/%Y",
        "%-m/%-d/%y",
        "%d-%m-%Y",
    ],
)
@pytest.mark.parametrize("time", ["", " %H:%M", "T%H:%M:%S.%f", " %-I:%M:%S %p", " %H:%M:%S%z"])
def test_dates_are_decided_over_all_files(column, day, time):
    zone = dt.timezone(dt.timedelta(hours=2)) if "%z" in time else None
    times = [dt.datetime(2026, 1, 5, 0, 30, tzinfo=zone), dt.datetime(2026, 2, 13, 15, tzinfo=zone)]
    expected = times if time else [moment.date() for moment in times]
    assert column(*(moment.strftime(day + time) for moment in times)) == expected


def test_files_may_write_dates_differently(column):
    assert column("2026-01-05", "05.01.2026", "Mon, 5 JAN 2026") == [dt.date(2026, 1, 5)] * 3


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["01/01/2026", "01/02/2026"], "'01/02/2026', which can be 2026-02-01 or 2026-01-02"),
        (["13/01/2026", "14/01/2026", "01/15/2026"], "'01/15/2026'"),
        (["13/01/26"], "2026-01-13 or 2013-01-26"),
        (["5 Jan 2026", "6 Jan 2026", "soon"], "'soon'"),
        (["5 Jan 2026 10:00", "5 Jan 2026 10:00Z"], "time zone"),
        (["12", "1,234"], "'1,234', which can be 1234 or 1.234"),
        (["1,5", "2,5", "3.5"], "'3.5'"),
    ],
)
def test_a_column_that_stays_unclear_names_a_value(column, written, message):
    with pytest.raises(Error, match=rf"'x'.*{message}.*`drop`"):
        column(*written)


def test_other_columns_never_make_a_mark_one_of_thousands(csv):
    with pytest.raises(Error, match=r"'a'.*'1\.200', which can be 1200 or 1\.2"):
        read(csv("a;b\n1.200;0,5\n"))


@pytest.mark.parametrize("title", ["", "Sales,\n", "Sales\n"])
@pytest.mark.parametrize("at", [2045, 2046, 2047, 2048, 3000, 30_000])
def test_the_first_quote_may_come_late(csv, title, at):
    table = read(csv(f"{title}n,x\n" + "1,a\n" * at + '2,"b,\nc"\n3,d\n'))
    assert table["x"].to_pylist() == ["a"] * at + ["b,\nc", "d"]

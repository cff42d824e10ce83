"""A file as people save it gives the clean file's table, or a message that settles it."""

import bz2
import csv
import gzip
import io
import lzma
import multiprocessing
import re
import sys
import tracemalloc
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from gpuml import DecisionTreeClassifier, TrainData
from gpuml.data.tables import text as text_module
from gpuml.data.tables.delimited.dialect import Dialect
from gpuml.data.tables.delimited.tokenizer import whole_rows
from tests.support.requirements import data_file

CLEAN = """\
day,income,count,town,bought
2021-03-04,1234.5,3,New York,yes
2021-11-25,-5.75,14,Zürich,no
2020-01-02,,1500,Oslo,yes
2022-07-19,0.5,7,,no
"""
EXPECTED = {
    "day": pd.to_datetime(["2021-03-04", "2021-11-25", "2020-01-02", "2022-07-19"]).tolist(),
    "income": [1234.5, -5.75, None, 0.5],
    "count": [3, 14, 1500, 7],
    "town": ["New York", "Zürich", "Oslo", None],
}
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        with warnings.catch_warnings(record=True, action="always") as caught:
            data = TrainData.from_file(tmp_path / name, **options)
        assert [str(one.message) for one in caught] == [
            f"{tmp_path / name}: {n}" for n in data.notes
        ]
        return data

    return from_text


def cells(data):
    return data.X.astype(object).where(data.X.notna(), None).to_dict("list")


def with_dates(template):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", template, CLEAN)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("yes\n", "yes\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("yes\n", "yes\n  \n") + "\n\n",
    "joined with byte-order marks": CLEAN.replace("\n2020", "\n\ufeff2020"),
    "wide and thin spaces": CLEAN.replace(",14,", ",\u300014\u2009,").replace("1500", "1\u2009500"),
    "form feed": CLEAN.replace(",14,", ",14\f,"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace("New York", '"New York"').replace(",,", ",?,").replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", ").replace("New York", '"New York"'),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "question marks": CLEAN.replace(",,", ", ?,"),
    "NA": CLEAN.replace("02,,", "02,NA,"),
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales report,,,,\n,,,,\n" + CLEAN,
    "comments": "# a, b, c, d, e, f\nsep=,\n" + CLEAN,
    "separators at line ends": CLEAN.replace("\n", ",\n"),
    "empty rows below": CLEAN + ",,,,\n,,,,\n",
    "total row": CLEAN + "Total,1229.25,1524,,\n",
    "index column": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",")
    .replace("1234", "1.234")
    .replace("1500", "1.500"),
    "thousands commas": SEMICOLONS.replace("1234", "1,234").replace("1500", "1,500"),
    "thousands spaces": CLEAN.replace("1234", "1\u00a0234"),
    "currency": CLEAN.replace("1234.5", "$1234.50").replace("-5.75", "\u2212$5.75"),
    "currency codes": CLEAN.replace("1234.5", "1\u2019234.50 CHF").replace("-5.75", "CHF -5.75"),
    "reais": CLEAN.replace("1234.5", "R$ 1234.50").replace("-5.75", "-R$ 5.75"),
    "units": re.sub(r",(3|14|1500|7),", r",\1 m2,", CLEAN),
    "negatives in brackets": CLEAN.replace("-5.75", "($5.75)"),
    "minus last": CLEAN.replace("-5.75", "5.75-"),
    "only rows end in a separator": CLEAN.replace("\n", ",\n").replace("bought,", "bought"),
    "R's row names": re.sub(r"(?m)^(?=\d)", lambda row: f'"{row.start()}",', CLEAN),
    "closing balance": SEMICOLONS + '\n"Old balance";"22,22 EUR";\n',
    "padded footnote": CLEAN + ",,,,\nSource: our shops,,,,\n",
    "psql": CLEAN.replace(",", " | ").replace("bought\n", "bought\n-----+---\n") + "(4 rows)\n\n",
    "sqlcmd": CLEAN.replace("bought\n", "bought\n---,-,-,-,-\n") + "\n(4 rows affected)\n",
    "MySQL": "+---+\n"
    + re.sub(r"(?m)^.+$", r"| \g<0> |", CLEAN.replace(",", " | ")).replace("t |\n", "t |\n+---+\n")
    + "+---+\n4 rows in set (0.01 sec)\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "NULL": CLEAN.replace(",,", ",NULL,"),
    "backslash N": CLEAN.replace(",,", ",\\N,"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "day first": with_dates(r"\3/\2/\1"),
    "month first": with_dates(r"\2/\3/\1"),
    "dotted dates": with_dates(r"\3.\2.\1"),
    "BigQuery": with_dates(r"\1-\2-\3 00:00:00 UTC"),
    "Oracle": with_dates(lambda day: f"{pd.Timestamp(day[0]):%d-%b-%y} 12.00.00.000000 AM".upper()),
    "Stata": with_dates(lambda day: f"{pd.Timestamp(day[0]):%d%b%Y}".lower()),
    "SAS": with_dates(lambda day: f"{pd.Timestamp(day[0]):%d%b%Y}:00:00:00".upper()),
    "plural units": re.sub(r",(14|1500|7),", r",\1 days,", CLEAN).replace(",3,", ",3 day,"),
    "per cent": CLEAN.replace("1234.5", "1234.5%").replace("75", "75%").replace("0.5", "0.5 %"),
    "time zones": with_dates(r"\1-\2-\3T02:00:00+02:00"),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_clean_table(read, form):
    data = read(SAME[form])
    assert cells(data) == EXPECTED
    assert data.variable_types == ["date", "number", "number", "category"]
    assert data.y.tolist() == ["yes", "no", "yes", "no"]


def test_compressed_parquet_and_oddly_named_files(read, tmp_path):
    assert cells(read(gzip.compress(CLEAN.encode()), "table.csv.gz")) == EXPECTED
    (tmp_path / "x1.csv").write_text("a,b\n1,2\n")
    frame = read(CLEAN, "x[1]'*.csv").X.assign(bought=[1, 0, None, 0])
    assert cells(TrainData(frame, "bought").subset([0, 1]))["count"] == [3, 14]
    frame.to_parquet(tmp_path / "t[1].parquet")
    with pytest.warns(UserWarning, match="Left out 1 row") as caught:
        data = TrainData.from_file(tmp_path / "t[1].parquet")
    assert caught[0].filename == __file__
    assert cells(data) == {
        name: [values[i] for i in (0, 1, 3)] for name, values in EXPECTED.items()
    }
    assert (data.y.tolist(), data.n_unlabelled) == ([1, 0, 0], 1)


@pytest.mark.parametrize(
    ("text", "message", "options", "first_column"),
    [
        ("n;y\n1,234;a\n5,678;b\n", "'1,234'.*--decimal", {"decimal": "."}, [1234, 5678]),
        ("n;y\n1,234;a\n5,678;b\n", "--decimal", {"decimal": ","}, [1.234, 5.678]),
        (
            "d,y\n01/02/2024,a\n03/04/2024,b\n",
            "'01/02/2024'.*--date-format",
            {"date_format": "%m/%d/%Y"},
            pd.to_datetime(["2024-01-02", "2024-03-04"]).tolist(),
        ),
        ("n;y\n2.500;a\n1.234;b\n", "'1.234'.*--decimal", {"decimal": ","}, [2500, 1234]),
        ("n,y\n950,a\n1.200,b\n", "'1.200'.*--decimal", {"decimal": "."}, [950, 1.2]),
        (
            "d,y\n15-Mar-50,a\n15-Mar-89,b\n15-Mar-05,b\n",
            "'15-Mar-50'.*--first-year",
            {"first_year": 1930},
            pd.to_datetime(["1950-03-15", "1989-03-15", "2005-03-15"]).tolist(),
        ),
        ("n,y\n1,a\n-,b\n3,a\n", "row 2 has '-'.*--missing", {"missing": "-"}, [1, None, 3]),
        ("n,y\n1,a\nA7,b\n3,a\n", "'A7'.*--categorical", {"categorical": "n"}, ["1", "A7", "3"]),
        ("n,y\n1,a\n1_2,b\n3,a\n", "'1_2'", {"missing": "1_2"}, [1, None, 3]),
        ("n,y\n1,EU\n2,NA\n", "'NA' could be a class", {"missing": "?"}, [1, 2]),
        ("n,y\n1,EU\n2,NA\n", "--missing 'NA'", {"missing": "NA"}, [1]),
        ("t,y\né,a\né,b\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, ["é", "é"]),
        ("t,y\né,a\né,b\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, ["é", "é"]),
        ("2019,2020,kind\n" + "1,2,a\n3,4,b\n" * 6, "--header or", {"header": True}, [1, 3] * 6),
        (
            "Sales report,\ntown,kind\nBern,a\nBern,b\n",
            "--skip-rows 1",
            {"skip_rows": 1},
            ["Bern"] * 2,
        ),
        ("x,1,2\n3,4,5\n6,7,8\n", "--header or --no-header", {"header": True}, [3, 6]),
        ("a,,b,,c\nd,e,f,g,h\n1,2,3,4,5\n6,7,8,9,5\n", "--skip-rows 1", {"skip_rows": 1}, [1, 6]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    read, text, message, options, first_column
):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(text)
    assert next(iter(cells(read(text, **options)).values())) == first_column


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b\n1,x\0\n", "NUL characters"),
        ("a,b\n", "a header but no rows"),
        ("a\n1\n2\n", "one column"),
        ("a,a,b\n1,2,3\n", "several columns are named 'a'"),
        ("1,2,3\n4,5\n6,7,8\n", "line 2 does not have the 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 does not have the 3 cells"),
        ("1,2,3\n" * 300 + "4,5,6,7\n", "line 301 does not have the 3 cells"),
        ('a,b\n1,"x\n2,y\n', "line 2 has a quotation mark"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "line 2 has a quotation mark"),
        ('a,b\n\n1,"x\ny"\n2,z\n3\n4\n' + "5,z\n" * 9, "line 6 does not have the 2 cells"),
        ("a,y\n0.5,1,u\n0.7,1,v\n", "line 1 does not have the 3 cells"),
        ("a,b,c\n" + "u,2,3\n" * 20 + "v", "line 22 does not have the 3 cells"),
        ("@relation r\n@attribute s string\n@data\nu\n", "ARFF that SciPy cannot read"),
        ("@relation r\n@attribute a real\n@attribute b real\n@data\n1,2\n1,5,2\n", "data row 2"),
        ("@relation r\n@attribute a real\n@attribute b real\n@data\n{0 1, 1 2}\n", "sparse"),
        ("@relation r\n@attribute a real\n", "no rows"),
        ("n,y\n5%,a\n0.2,b\n7%,a\n", "% and bare numbers"),
        ("n,x,y\nu,1,2\nu,2,3\nu Total,3,5\nv,1,2\nGrand Total,4,7\n", "subtotals.*'u Total'"),
        ("1 2:1 1:1\n", "LIBSVM format"),
        ("1,2 1:1\n3 2:1\n", "LIBSVM format"),
        ("x,y\n" + "".join(f"1,{n} kg\n1,{n} lb\n" for n in range(9)), "numbers with units"),
        ("n,y\n900,a\n800,b\n1.2k,a\n", "row 3 has '1.2k'"),
        (("a,b,y\n" + "1,2,1\n2,1,2\n" * 9) * 3, "data row 19 repeats the header"),
        ("a,b\n" + "1,x\n2,y\ninf,y\n" * 5, "data row 3 has 'inf'"),
        ("a,b\n1,x\ninf,y\n", "data row 2 has 'inf'"),
        ("a,b\n2021-01-05,x\n2021-13-45,y\n", "holds dates, but data row 2 has '2021-13-45'"),
    ],
)
@pytest.mark.parametrize("block", [3, 2**21])
def test_a_broken_file_is_refused_with_its_place(read, monkeypatch, block, text, message):
    monkeypatch.setattr(text_module, "_BLOCK_CHARACTERS", block)
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("1,5;2,5;a\n3,5;4,5;b\n", None, 2),
        ("y,n,red\nn,y,blue\ny,n,red\n", None, 3),
        ("vote,other,party\nn,y,blue\ny,n,red\n", ["vote", "other"], 2),
        ("0,1,2,3,label\n5,6,7,8,a\n5,6,7,9,b\n", ["0", "1", "2", "3"], 2),
        ("0,1,y\n0.5,1.5,a\n2.5,3.5,b\n", ["0", "1"], 2),
        ("1 12:30 a\n2 13:45 b\n", None, 2),
        ("?,1,a\n2,3,b\n", None, 2),
        ("genres,n,y\na|b,1,x\nc|d|e,2,z\n", ["genres", "n"], 2),
    ],
)
def test_header_and_separator_are_worked_out(read, text, names, n_rows):
    data = read(text)
    assert (data.names, len(data)) == (names, n_rows)
    assert data.X.shape[1] == len(names or "ab")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["3", "5.0", "+3", "?"], [3, 5, 3]),
        (["0.0e+00", "1.2e+01", "0.0e+00", "1.2e+01"], [0, 12, 0, 12]),
        (["007", "042", "007", "042"], ["007", "042", "007", "042"]),
        (["True", "False", "True", ""], ["True", "False", "True"]),
        (["None", "Mild", "None", "Mild"], ["None", "Mild", "None", "Mild"]),
        (
            [f"{n}p" for n in (1, 20, 300, 4, 50, 600)] * 2,
            [f"{n}p" for n in (1, 20, 300, 4, 50, 600)] * 2,
        ),
        (["1.5 kg", "2 kg"], [1.5, 2]),
        (["$ -", "$ 1.50", "$(2.00)"], [0, 1.5, -2]),
        (["0.5", "1.25", "NaN", "2"], [0.5, 1.25, 2]),
    ],
)
def test_targets_keep_their_meaning(read, labels, expected):
    assert read("x,y\n" + "".join(f"1,{label}\n" for label in labels)).y.tolist() == expected


def test_a_missing_mark_matches_its_number_however_it_is_written(read, tmp_path):
    data = read("x,y\n-999.0,0.5\n1.5,-999.0\n2.5,1.5\n", missing=-999)
    assert (cells(data), data.y.tolist()) == ({"x": [None, 2.5]}, [0.5, 1.5])
    frame = pd.DataFrame({"x": [-999, 1, 2], "y": ["a", "?", "b"]})
    frame.to_parquet(tmp_path / "t.parquet")
    data = read((tmp_path / "t.parquet").read_bytes(), "t.parquet", missing="-999")
    assert (cells(data), data.y.tolist()) == ({"x": [None, 2]}, ["a", "b"])
    with pytest.raises(ValueError, match="'NA' could be a class"):
        read("n,y\n1,EU\n2,NA\n", missing=-999)
    assert read("n,y\n1,1\n2,None\n", missing="?").y.tolist() == ["1", "None"]


@pytest.mark.parametrize(
    "text", ["n;y\n950;0.5\n1.200;1\n", "n;y\n950;a\n1.2;b\n", "n,y\n950,a\n1.2,b\n"]
)
def test_another_cell_shows_that_points_are_decimal(read, text):
    assert cells(read(text)) == {"n": [950, 1.2]}


@pytest.mark.parametrize(
    ("first", "is_kept"),
    [
        ([0, 1, 2, 0, 1, 2], False),
        ([9, 2, 40, 7, 3, 11], False),
        (list("uvwxyz"), False),
        ([0.5, 1.5, -2.25, 3, 4, 5], True),
        ([30, 41, 30, 25, 41, 60], True),
        (list("uvuvuv"), True),
    ],
)
def test_an_unnamed_first_column_is_left_out_only_if_it_labels_rows(read, first, is_kept):
    data = read(",a,y\n" + "".join(f"{cell},1,{row % 2}\n" for row, cell in enumerate(first)))
    assert cells(data) == ({"column 0": first} if is_kept else {}) | {"a": [1] * 6}
    assert bool(data.notes) != is_kept


def test_a_last_row_named_total_is_left_out_only_if_it_is_one(read):
    text = "firm,a,y\nShell,1,2.5\nEni,2,3.5\nBP,4,1.5\n"
    assert [len(read(f"{text}Total,{last}\n")) for last in ("3,0.5", "7,7.5", ",2.5")] == [4, 3, 3]


@pytest.mark.parametrize(
    "values", [["5 kg", "300 g"], ["1.5k", "2M"], ["12.50 CR", "3.00 DR"], ["RON 1.50", "RON 2.25"]]
)
def test_numbers_with_units_are_not_categories_in_silence(read, values):
    text = "n,y\n" + "".join(f"{value},a\n" for value in values * 9)
    assert "looks like numbers with units" in read(text, header=True).notes[0]
    assert read(text, header=True, categorical="n").notes == []


@pytest.mark.parametrize(
    "forms", [["{} kg", "{} g"], ["€{}K", "€{}M"], ["{}.50 CR", "{}.50 DR"], ["RM{}.50", "RM{}.75"]]
)
def test_many_numbers_in_units_that_cannot_be_read_are_refused(read, forms):
    text = "n,y\n" + "".join(f"{form.format(n)},a\n" for form in forms for n in range(20))
    with pytest.raises(ValueError, match=r"'n' holds numbers with units.*--categorical"):
        read(text, header=True)
    assert read(text, header=True, categorical="n").X["n"].nunique() == 40


@pytest.mark.parametrize("form", ["{n}{seat}", "{n} {street}way St", "E{n}.9", "C{n}"])
def test_codes_and_addresses_are_not_taken_for_units(read, form):
    codes = [form.format(n=n, seat="ABC"[n % 3], street=chr(65 + n % 20)) for n in range(40)]
    data = read("n,y\n" + "".join(f"{code},a\n" for code in codes), header=True)
    assert (cells(data), data.notes) == ({"n": codes}, [])


def test_long_identifiers_stay_apart_and_times_stay_numbers(read):
    rows = [(2**62 + row % 2, (170 + row % 3) * 10**16, "ab"[row % 2]) for row in range(12)]
    frame = pd.DataFrame(rows, columns=["id", "nanoseconds", "y"])
    assert read(frame.to_csv(index=False) + "NA,NA,a\n").missing_mask[-1].all()
    for data in (read(frame.to_csv(index=False)), read(frame.to_parquet(), "t.parquet")):
        assert data.variable_types == ["category", "number"]
        assert DecisionTreeClassifier().fit(data).score(frame, frame["y"]) == 1


def test_a_bank_statement(read):
    rows = "".join(f'"{day}.03.2025";"{"ab"[day % 2]}";"-{day},25";\n' for day in range(10, 30))
    data = read(
        f';\n"Now";"1,11 EUR";\n\n"Day";"Kind";"Sum";\n{rows}\n"Then: 2,22 EUR"\n', skip_rows=3
    )
    assert data.y.tolist() == [-day - 0.25 for day in range(10, 30)]
    assert data.notes == ["Skipped 1 line(s) below the table, from '\"Then: 2,22 EUR\"'."]


def test_a_zip_of_one_table(read, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tables/t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "attributes")
    assert cells(TrainData.from_file(path)) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    for content, cause in ((path.read_bytes(), "archive of 2 files"), (CLEAN, "decompressed")):
        with pytest.raises(ValueError, match=cause):
            read(content, "t.zip")


def test_arff_keeps_its_declared_types(read):
    data = read(
        "% Weather\n@RELATION w\n@attribute sky {sun, 'no sun'}\n@attribute heat real\n"
        "@attribute zone {1, 2}\n@attribute play {0, 1}\n@data\n?,?,1,0\n'no sun', 1.5,2,1\n%\n"
    )
    assert cells(data) == {"sky": [None, "no sun"], "heat": [None, 1.5], "zone": [1, 2]}
    assert (data.variable_types, data.y.tolist()) == (["category", "number", "category"], [0, 1])


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_as_scikit_learn_writes_it(read, zero_based):
    X, y = np.array([[0.5, 0, 2], [0, 0, 0], [0, -1, 0]]), [1, -1, 1]
    dump_svmlight_file(X, y, content := io.BytesIO(), zero_based=zero_based, comment="A remark")
    for options in ({}, {"target": 0}):
        data = read(bz2.compress(content.getvalue()), "t.bz2", **options)
        assert (data.X.to_numpy().tolist(), data.y.tolist()) == (X.tolist(), y)


def test_a_quoted_comma_says_nothing_of_other_columns(read):
    assert cells(read('pair,x,y\n"1,2",1.100,a\n"3,4",2.200,b\n'))["x"] == [1.1, 2.2]


def test_a_parquet_column_of_lists_is_named(tmp_path):
    pd.DataFrame({"tags": [[1, 2]], "y": 1}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="column 'tags' holds lists"):
        TrainData.from_file(tmp_path / "t.parquet")


def test_text_stays_text(read):
    name, cell = "a'); DROP TABLE cells; --", 'x"); --'
    data = read(f'{name},y\n"x""); --",1\nb,2\nb,1\n', separator=",", missing="'); --")
    assert cells(data) == {name: [cell, "b", "b"]}


def test_what_was_left_out_or_looks_wrong_is_noted(read):
    notes = " ".join(read("A title\n" + CLEAN.replace("Zürich", "oslo") + "Total,1,2,,\n").notes)
    for part in ("'A title'", "'Total'", "'Oslo', 'oslo'"):
        assert part in notes


@pytest.mark.parametrize(
    ("name", "target", "shape", "n_missing", "n_categorical", "task"),
    [
        ("letter-recognition.data", 0, (20_000, 16), 0, 0, "classification"),
        ("agaricus-lepiota.data", 0, (8124, 22), 2480, 22, "classification"),
        ("adult.data", 14, (32_561, 14), 4262, 8, "classification"),
        ("adult.test", 14, (16_281, 14), 2203, 8, "classification"),
        ("abalone.data", 8, (4177, 8), 0, 1, "regression"),
        ("spambase.data", 57, (4601, 57), 0, 0, "classification"),
        ("waveform.data", 21, (5000, 21), 0, 0, "classification"),
        ("house-votes-84.data", 0, (435, 16), 392, 16, "classification"),
        ("winequality-red.csv", "quality", (1599, 11), 0, 0, "classification"),
        ("winequality-white.csv", "quality", (4898, 11), 0, 0, "classification"),
        ("automobile.data", 25, (201, 25), 51, 10, "regression"),
        ("poletelecomm.data", 48, (5000, 48), 0, 0, "regression"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(above the table|with no target)")
def test_public_tables_load_as_they_are(name, target, shape, n_missing, n_categorical, task):
    data = TrainData.from_file(data_file(name), target)
    assert (data.X.shape, np.count_nonzero(data.missing_mask)) == (shape, n_missing)
    assert (data.variable_types.count("category"), data.task) == (n_categorical, task)


def test_amounts_in_two_currencies_are_not_taken_for_one(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("price,sold\n$5.50,1\n$7,0\n9,1\n", encoding="utf-8")
    assert TrainData.from_file(path, "sold").X["price"].tolist() == [5.5, 7, 9]
    path.write_text("price,sold\n$5.50,1\n¥700,0\n9,1\n", encoding="utf-8")
    with pytest.raises(ValueError, match=r"'price' mixes amounts in \$ and ¥"):
        TrainData.from_file(path, "sold")


def test_a_model_refuses_a_file_in_other_units(read):
    model = DecisionTreeClassifier().fit(read("n,mass,y\n1,5 kg,a\n1,9 kg,b\n"))
    assert model.score(read("mass,n,y\n5 kg,$1,a\n9 kg,$1,b\n")) == 1
    for rows in ("5 lb,1,a\n9 lb,1,b", "5,1k,a\n9,2k,b", "5,1%,a\n9,2%,b"):
        with pytest.raises(ValueError, match="but in training it was"):
            model.predict(read(f"mass,n,y\n{rows}\n"))


def test_a_model_from_before_units_were_recorded_takes_per_cent(read):
    model = DecisionTreeClassifier().fit(data := read("n,y\n5%,a\n9%,b\n"))
    del vars(model.table_layout_)["units"]
    assert model.score(read("n,y\n5%,a\n9%,b\n"), data.y) == 1


def test_a_model_refuses_a_file_read_without_its_conventions(read):
    training = read("price;y\n1,5;low\n-9;low\n1.200;high\n1.500,5;high\n", missing=["-9"])
    model, later = DecisionTreeClassifier().fit(training), "price;y\n1.300;high\n2.100;high\n"
    with pytest.raises(ValueError, match=r"decimal=',' and missing=\['-9'\]"):
        model.predict(read(later.replace(";", ",")))
    assert model.score(read(later, decimal=",", missing=["-9"])) == 1


@pytest.mark.parametrize("separator", ",\t§")
@pytest.mark.parametrize("block", [1, 50, 2**21])
def test_quoted_cells_come_back_wherever_a_block_ends(read, monkeypatch, separator, block):
    monkeypatch.setattr(text_module, "_BLOCK_CHARACTERS", block)
    random, pieces = np.random.default_rng(0), ["a", "é", '"', "\n", "\n\n", separator, "b c"]
    rows = [["x" + "".join(random.choice(pieces, 3)) + "y" for _ in "pq"] for _ in range(60)]
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([["p", "q"], *rows])
    data = read(written.getvalue(), separator=separator, header=True, target=None)
    assert data.X.to_numpy().tolist() == rows


def test_spaces_around_quotes_and_empty_cells_beyond_a_row(read):
    data = read('t,n,y\n  "a, ""b"" " ,1,u\n5" nail,   "2",v,,\nc,3,u\nc,4,v\n')
    assert cells(data) == {"t": ['a, "b"', '5" nail', "c", "c"], "n": [1, 2, 3, 4]}


def test_a_wide_table_has_every_number_exactly(read, monkeypatch):
    monkeypatch.setattr(text_module, "_BLOCK_CHARACTERS", 2**16)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2000)) ** 31).add_prefix("c")
    frame.iloc[7, 11], frame["c5"] = np.nan, ["u", "v"] * 20
    data = read(frame.to_csv(index=False, na_rep="NA"), target=None)
    pd.testing.assert_frame_equal(data.X, frame.astype({"c5": "category"}), check_exact=True)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_damaged_archive_is_named(read, suffix, module):
    whole = module.compress(CLEAN.encode())
    for damaged in (whole[:-20], whole[:10] + b"\xff" * 20 + whole[30:], CLEAN):
        with pytest.raises(ValueError, match=f"t.csv.{suffix}: it cannot be decompressed"):
            read(damaged, f"t.csv.{suffix}")


def test_columns_aligned_with_both_spaces_and_tabs(read):
    data = read('18.0   8   307.0\t"ford torino"\n9.5    4   97.5 \t"vw"\n' * 3, header=False)
    assert cells(data) == {0: [18, 9.5] * 3, 1: [8, 4] * 3, 2: [307, 97.5] * 3}
    assert data.y.tolist() == ["ford torino", "vw"] * 3
    assert cells(read("1\t2\tu\n3\t\t4 v\n", separator=" ")) == {0: [1, 3], 1: [2, 4]}
    assert cells(read("1 000\t  2\tu\n3 000\t  4\tv\n")) == {0: [1000, 3000], 1: [2, 4]}


def test_a_block_that_ends_inside_quotes_takes_little_memory():
    rows = "1,0,1,0,1,0,u\n" * 10_000
    tracemalloc.start()
    try:
        blocks = iter([rows + '1,0,1,0,1,0,"u\n', 'v"\n'])
        assert [lines.first for lines in whole_rows(blocks, Dialect(",", 7, []))] == [1, 10_001]
        assert tracemalloc.get_traced_memory()[1] < 10 * len(rows)
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_reading_from_threads_and_in_a_forked_child(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text_module, "_BLOCK_CHARACTERS", 2**16)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 4))).add_prefix("c")
    (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name, index=False)

    def check(_=None):
        assert TrainData.from_file(tmp_path / name, target=None).X.equals(frame)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(8)))
    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0

import io
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elinfer.errors import ElinferWarning, InputError
from elinfer.table_files.numbers import plain_floats
from elinfer.table_files.opening import open_table
from elinfer.table_files.options import TableOptions
from elinfer.table_files.writing import write_with_columns

CLEAN = "g,x,y\nu,1.5,1200\nv,-2.25,7\nu,1000.5,31\n"
EXPECTED = {"g": ["u", "v", "u"], "x": [1.5, -2.25, 1000.5], "y": [1200, 7, 31]}
ROWS = [["g", "x", "y"], *map(list, zip(*EXPECTED.values(), strict=True))]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, TableOptions(**options))

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def values(table, names=("g", "x", "y"), **options):
    return table.frame(list(names), **options).to_dict("list")


def numeric_names(table):
    return list(table.frame(table.names, missing="drop").select_dtypes("number"))


SAVED_FORMS = {
    "clean": CLEAN,
    "byte order mark, CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR, no last line end": CLEAN.replace("\n", "\r").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("g,x,y", "G,X,Y"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "g;x;y\nu;1,5;1.200\nv;−2,25;7\nu;1.000,5;31\n",
    "thousands spaces": "g;x;y\nu;1,5;1\u00a0200\nv;-2,25;7\nu;1\u202f000,5;31\n",
    "thousands commas": 'g,x,y\nu,1.5,"1,200"\nv,-2.25,7\nu,"1,000.5",31\n',
    "title": "Survey, wave 2; draft\n\n" + CLEAN,
    "padded title": "Survey,,\nYear,2024,\n,,\n" + CLEAN,
    "comments": "# Source: a, b\n# n = 3\n" + CLEAN,
    "two header rows": "Who,What,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nv", "\n,,\n  \n\nv") + ",,\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "pandas index": ",g,x,y\n0,u,1.5,1200\n1,v,-2.25,7\n2,u,1000.5,31\n",
    "R row names": '"g"\t"x"\t"y"\n"1"\tu\t1.5\t1200\n"2"\tv\t-2.25\t7\n"3"\tu\t1000.5\t31\n',
    "R's spaces": '"g" "x" "y"\n"1" "u" 1.5 1200\n"2" "v" -2.25 7\n"3" "u" 1000.5 31\n',
    "spaces": CLEAN.replace(",", " "),
    "line break in a cell": 'n,g,x,y\n"a\nb",u,1.5,1200\nc,v,-2.25,7\n"d,""e",u,1000.5,31\n',
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_read_alike_and_are_written_back(read, tmp_path, form):
    table = read(SAVED_FORMS[form])
    assert values(table) == EXPECTED
    write_with_columns(table, tmp_path / "out.csv", {"w": [0.125, 2.5, 3.5]})
    again = open_table(tmp_path / "out.csv")
    assert values(again, "gxyw") == {**EXPECTED, "w": [0.125, 2.5, 3.5]}
    written = (tmp_path / "out.csv").read_bytes().decode()
    for cell in ("w", "0.125", "0,125", "2.5", "2,5", "3.5", "3,5"):
        for end in ("\r", "\n"):
            written = (written + "\n").replace(table.separator + cell + end, end)[:-1]
    assert written == SAVED_FORMS[form]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x\n1,5\n2\n2,75\n", {}, [1.5, 2, 2.75]),
        ("My title\nx\n1 200\n2 300\n3 400\n", {"header": 2}, [1200, 2300, 3400]),
        ("Title\n\nx\n1\n2\n", {}, [1, 2]),
        ("# Source: a\n# Kind: b\nx\n1\n2\n", {}, [1, 2]),
        ("x\n1.234\n2.345\n", {}, [1.234, 2.345]),
        ("x;y\n1.234;1\n2.345;2\n", {"decimal": ","}, [1234, 2345]),
        ("x;y\n1.234;1\n2.345;2\n", {"decimal": "."}, [1.234, 2.345]),
        ("x;y\n1,234;0,5\n2,345;2\n", {}, [1.234, 2.345]),
        ("x,y\nTRUE,1\nfalse,2\n", {}, [1, 0]),
        ("x,y\ncm,kg\n1,2\n3,4\nend\n", {"skip_rows": 1, "skip_footer": 1}, [1, 3]),
        ("x  y\n1   2\n 3 4\n", {"separator": " "}, [1, 3]),
        ("a,b\nx,y\n1,2\n", {"header": 2}, [1]),
        ("x,y\n1,é\n".encode("cp1252"), {"encoding": "cp1252"}, [1]),
        ("\ufeffx,y\n1,2\n", {"encoding": "utf-8"}, [1]),
        ("x\ty\n1\t2\n".encode("utf-16"), {"encoding": "utf-16"}, [1]),
        ("g,x\na,1\nTotal,1\n", {"keep_totals": True}, [1, 1]),
        ("g,x\nmean,1\nsd,2\nmean,3\n", {}, [1, 2, 3]),
        ("X,x\n1,2\n", {}, [2]),
    ],
)
def test_readings(read, content, options, expected):
    assert values(read(content, **options), "x") == {"x": expected}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no data rows"),
        ("t\n\nx,y\n1,2\n\n3,4\nabc,5\n6,7\n", "line 7, column 'x': 'abc' is not a number"),
        ('x,y\n1,"a\nb"\n,c\n', "line 4, column 'x': an empty cell is a missing value"),
        ("x\n1\n\n2\n", "line 3, column 'x': an empty cell is a missing value"),
        ("x,y\n1,2\n1e999,3\n", "line 3, column 'x': '1e999' is infinite"),
        ("x,y\n$1,1\n$2,2\n", r"line 2, column 'x': '\$1' is not a number"),
        ("x,y\ncm,kg\n1,2\n3,4\n", "--skip-rows 1"),
        ("x;y\n1.234;1\n2.345;2\n", "line 2, column 'x': '1.234' could hold .* --decimal"),
        ('x,y\n"1,234",1\n"2,345",2\n', "'1,234' could hold"),
        ("x\ty\n1.234\t1,2\n2.345\t2,3\n", "'1.234' could hold"),
        ("x;y\n1,5;1\n2.5;2\n", "line 3, column 'x': '2.5' is not a number with the decimal mark"),
        ("g,x\na,1,5\nb,2,5\n", "line 2 has 3 fields, but line 1 names 2"),
        ("x,y\n1,2\n3\n4,5\n", "line 3 has 1 field"),
        ('x,y\n1,"a\n2,b\n3,c\n', "line 2 has a quotation mark that is not closed"),
        ("1,2\n3,4\n", "line 1 holds numbers where the column names should be"),
        ("a,1.5,2\nb,3,4\n", "--no-header"),
        ("g,x\na,1\nb,2\nTotal,3\n", "line 4 says 'Total'"),
        ("g,x\na,1\nSubtotal,1\nb,2\n", "line 3 says 'Subtotal'"),
        ("x,y\n1,2\n2,2\n3,2\n4,2\n10,8\n", "line 6 holds the sums"),
        ("Who,What\ng,x\na,1\n", "if line 2 holds the names, pass --header 2"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("xx,y\n1,2\n", "no column 'x'; its columns are 'xx', 'y'; did you mean 'xx'"),
        ("x,y\n1,2\n2,é\n".encode("cp1252"), "is not utf-8 text; .* --encoding"),
    ],
)
def test_refusals_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        values(read(content), "x")


def test_headers_that_are_numbers(read):
    assert read("land,2019,2020\na,1,2\nb,3,4\n").names == ["land", "2019", "2020"]
    assert read("0,1\n5,6\n", header=1).names == ["0", "1"]
    assert values(read("1,2\n3,4\n", header=0), ["x2"]) == {"x2": [2, 4]}


def test_an_unnamed_column_does_not_hide_the_header(read):
    table = read("x,,y\n1,a,2\n3,b,4\n")
    assert values(table, "xy") == {"x": [1, 3], "y": [2, 4]}


def test_dotted_dates_are_not_numbers(read):
    table = read("day;x;y\n05.01.2024;1,5;1.200.000\n6.1.24;2;3\n")
    assert numeric_names(table) == ["x", "y"]


def test_an_error_in_a_workbook_is_missing(read):
    with pytest.raises(InputError, match="row 3, column 'x': an empty or error cell is a missing"):
        read(workbook(data=[["x", "y"], [1, 2], ["#DIV/0!", 3]]), "data.xlsx").frame(["x"])


def test_labels(read):
    assert values(read("g,x\ne\u0301,1\n\u00e9 ,2\n"), "g") == {"g": ["é", "é"]}
    assert values(read("g,x\n01,1\n1,2\n"), "g", text="g") == {"g": ["01", "1"]}
    assert values(read("g,x\nNA,1\nEU,2\n", na_values=[]), "g") == {"g": ["NA", "EU"]}
    assert values(read("g,x\nAa,1\nAA,2\n", exact_labels=True), "g") == {"g": ["Aa", "AA"]}
    with pytest.raises(InputError, match="line 3, column 'g': 'AA' is nearly 'Aa' of line 2"):
        read("g,x\nAa,1\nAA,2\n").frame(["g"])


def test_missing_cells_keep_their_rows_and_lines(read):
    frame = read("x,y\n1,NA\n\n-99,2\n3,4\n", na_values=["NA", "-99"]).frame("xy", missing="drop")
    assert frame.isna().to_dict("index") == {
        2: {"x": False, "y": True},
        4: {"x": True, "y": False},
        5: {"x": False, "y": False},
    }


def test_empty_rows_of_a_lone_column_are_missing_cells(read, tmp_path):
    table = read("x\n\n1\n\n2\n\n")
    assert table.frame("x", missing="drop")["x"].isna().tolist() == [True, False, True, False]
    write_with_columns(table, tmp_path / "out.csv", {"w": [5.5, 6.5, 7.5, 8.5]})
    assert (tmp_path / "out.csv").read_text() == "x,w\n,5.5\n1,6.5\n,7.5\n2,8.5\n\n"


@pytest.mark.parametrize(("name", "fix"), [("data.dta.gz", "unpack"), ("data.rds", "save it as")])
def test_other_formats_are_refused_by_name(read, name, fix):
    with pytest.raises(InputError, match=fix):
        read(b"\x1f\x8b", name)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(CLEAN.encode())))
    assert values(open_table("-")) == EXPECTED


@settings(max_examples=25)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=4), st.sampled_from(".,"))
def test_numbers_are_read_to_the_last_bit(tmp_path_factory, numbers, decimal):
    path = tmp_path_factory.getbasetemp() / "bits.csv"
    pd.DataFrame({"x": numbers, "y": 0.5}).to_csv(path, sep=";", decimal=decimal, index=False)
    assert values(open_table(path), "x") == {"x": numbers}


def test_a_workbook_with_notes_a_title_and_numbers_as_text(read):
    rows = [["Title"], [], *([None, *row] for row in ROWS)]
    rows[4][2] = "-2,25"
    table = read(workbook(notes=[["Read me"]], data=rows), "data.XLSX")
    assert values(table) == EXPECTED
    assert table.cells.index.tolist() == [4, 5, 6]


def test_several_sheets_with_data(read):
    content = workbook(first=ROWS, second=[["x"], [5], [6]])
    with pytest.warns(ElinferWarning, match="read 'first'"):
        read(content, "data.xlsx")
    assert values(read(content, "data.xlsx", sheet="Second"), "x") == {"x": [5, 6]}
    with pytest.raises(InputError, match="its sheets are 'first', 'second'"):
        read(content, "data.xlsx", sheet="third")


def test_parquet_keeps_types_and_leaves_out_the_index(read, tmp_path):
    frame = pd.DataFrame(EXPECTED, index=[7, 3, 5]).astype({"g": "category", "y": "Int64"})
    table = read(frame.to_parquet(), "data.parquet")
    assert values(table) == EXPECTED
    assert numeric_names(table) == ["x", "y"]
    write_with_columns(table, tmp_path / "out.parquet", {"w": [1, np.nan, 3]})
    expected = frame.assign(w=[1, np.nan, 3])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)


def test_dates_and_lists_in_parquet_are_not_numbers(read):
    frame = pd.DataFrame({"x": [1, 2], "at": pd.to_datetime(["2024", "2025"]), "l": [[1], [2]]})
    table = read(frame.to_parquet(), "data.parquet")
    assert [column.name for column in table.columns if table.looks_numeric(column)] == ["x"]
    with pytest.raises(
        InputError, match=r"row 1, column 'l': '\[1\]' is neither a number nor text"
    ):
        table.frame("l")


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_damaged_file(read, name):
    with pytest.raises(InputError, match="cannot be read"):
        read(CLEAN, name)


def test_a_workbook_is_extended_in_place_but_never_overwritten(read, tmp_path):
    table = read(workbook(data=[["Title"], *ROWS], notes=[["kept"]]), "data.xlsx")
    write_with_columns(table, tmp_path / "out.xlsx", {"=w": [1, 2, 3]})
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [cell.value for cell in book["data"]["D"]] == [None, "=w", 1, 2, 3]
    assert (book["data"]["D2"].data_type, book["notes"]["A1"].value) == ("s", "kept")
    with pytest.raises(InputError, match="cannot write over"):
        write_with_columns(table, tmp_path / "data.xlsx", {"w": [1, 2, 3]})
    with pytest.raises(InputError, match="already has a column"):
        write_with_columns(table, tmp_path / "out.xlsx", {"X": [1, 2, 3]})


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".tsv"])
def test_another_format_keeps_codes_and_text(read, tmp_path, suffix):
    write_with_columns(
        read("id;g;x\n007;=1+1;1,5\n8;b;2\n"), tmp_path / f"o{suffix}", {"w": [1, 2]}
    )
    assert values(open_table(tmp_path / f"o{suffix}"), ["id", "g", "x", "w"], text=["id"]) == {
        "id": ["007", "8"],
        "g": ["=1+1", "b"],
        "x": [1.5, 2],
        "w": [1, 2],
    }


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
def test_a_point_is_no_decimal_mark_beside_decimal_commas(dtype):
    assert plain_floats(pd.Series(["1,5", "-2"], dtype=dtype), ",").tolist() == [1.5, -2]
    assert plain_floats(pd.Series(["1,5", "1.234"], dtype=dtype), ",") is None
    gapped = plain_floats(pd.Series(["NA", "1,5"], dtype=dtype), ",", ["NA"])
    assert pd.isna(gapped[0]) and gapped[1] == 1.5


@pytest.mark.parametrize("bands", [["(0,19]", "(19,39]"], ["[0, 5)", "[5, 9]"], ["0-19", "20-39"]])
def test_bands_of_numbers_are_labels(read, bands):
    table = read(pd.DataFrame({"age": bands, "y": [1, 5]}).to_csv(index=False))
    assert list(table.frame(["age"])["age"]) == bands

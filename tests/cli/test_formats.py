"""Every format gives the same numbers and categories, and an output file changes no cell."""

import datetime
import json
import os
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from elinfer.cli import main
from elinfer.errors import InputError, TooLargeError
from elinfer.table_files.opening import open_table
from elinfer.table_files.options import TableOptions
from elinfer.table_files.writing import write_with_columns

pytestmark = pytest.mark.filterwarnings("ignore:.*so it is a category")

CODES = ["01", "1.1", "1.10", "250.00"]
GRADES = ["low", "mid", "high", "top"]
LONG_IDS = [2**53, 2**53 + 1, None, 2**62 + 1]
WRITERS = {
    ".parquet": lambda frame, path: frame.to_parquet(path),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".dta": lambda frame, path: frame.to_stata(path, write_index=False),
    ".sav": pyreadstat.write_sav,
    ".xpt": pyreadstat.write_xport,
} | dict.fromkeys(
    [".csv", ".csv.gz", ".csv.bz2", ".csv.xz", ".zip"],
    lambda frame, path: frame.to_csv(path, index=False),
)
TYPED = list(WRITERS)[:5]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    k, (x, noise) = np.arange(48) % 4, np.random.default_rng(0).normal(size=(2, 48))
    y = np.array([2, 8, 4, 5])[k] + x + noise
    return pd.DataFrame({"k": k + 1, "x": x, "y": y, "code": np.array(CODES)[k]})


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([*arguments, "--json", "--calibration", "chi2"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


def save(frame, suffix):
    WRITERS[suffix](frame, path := f"data{suffix}")
    return path


def convert(source, target, **options):
    file = open_table(source, TableOptions(**options))
    write_with_columns(file, target, {"w": np.full(len(file.cells), 0.5)})


def sheet_column(path):
    return [cell.value for cell in openpyxl.load_workbook(path).active["A"]][1:]


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_keeps_codes_apart(data, run, suffix):
    result = run("fit", save(data, suffix), "y ~ C(code) + x")
    assert_allclose(result["params"], smf.ols("y ~ C(code) + x", data).fit().params)
    assert result["names"][1:4] == [f"C(code)[T.{code}]" for code in CODES[1:]]


@pytest.mark.parametrize("suffix", TYPED)
def test_stored_text_is_a_category_unless_a_number_is_asked_for(data, run, suffix):
    path = save(data.assign(k=data["k"].astype(str)), suffix)
    assert_allclose(run("fit", path, "y ~ k")["params"], smf.ols("y ~ C(k)", data).fit().params)
    assert run("mean", path)["names"] == ["x", "y"]
    assert_allclose(run("mean", path, "--columns", "k")["params"], 2.5)


def test_measurements_that_a_sheet_holds_as_text_are_numbers(data, run):
    path = save(data.assign(x=data["x"].map(repr)), ".xlsx")
    assert_allclose(run("fit", path, "y ~ x")["params"], smf.ols("y ~ x", data).fit().params)


def test_levels_that_are_plain_numbers_are_in_their_order(data, run):
    path = save(data.assign(k=data["k"] ** 2), ".csv")
    assert run("fit", path, "y ~ C(k)")["names"][1:] == ["C(k)[T.4]", "C(k)[T.9]", "C(k)[T.16]"]


@pytest.mark.parametrize("suffix", [".parquet", ".dta", ".sav"])
def test_labels_keep_their_order(data, run, suffix):
    graded = data.assign(k=pd.Categorical.from_codes(data["k"] - 1, GRADES))
    if suffix == ".sav":
        labels = {"k": dict(enumerate(GRADES, 1))}
        pyreadstat.write_sav(data, path := "data.sav", variable_value_labels=labels)
    else:
        path = save(graded, suffix)
    result = run("fit", path, "y ~ k")
    assert result["names"][1:] == [f"k[T.{grade}]" for grade in GRADES[1:]]
    assert_allclose(result["params"], smf.ols("y ~ k", graded).fit().params)


def test_labelled_codes_are_numbers_where_numbers_are_meant(data, run):
    data["vote"] = (data["y"] > 5).astype(int)
    labels = {"vote": {0: "yes", 1: "no"}, "k": {1: "never", 4: "always"}}
    data.to_stata("data.dta", write_index=False, value_labels=labels)
    expected = smf.ols("vote ~ k", data).fit().params
    assert_allclose(run("fit", "data.dta", "vote ~ k")["params"], expected)
    assert run("fit", "data.dta", "y ~ C(k)")["names"][1:] == [
        f"C(k)[T.{level}]" for level in (2, 3, "always")
    ]
    assert run("mean", "data.dta", "--group", "vote")["difference"] == "'yes' minus 'no'"


def test_codes_that_share_a_label_stay_apart(data):
    labels = {"k": {1: "a", 2: "other", 3: "other", 4: "b"}}
    pyreadstat.write_sav(data, "data.sav", variable_value_labels=labels)
    assert open_table("data.sav").frame("k")["k"].nunique() == 4


@pytest.mark.parametrize("catalog", ["data.sas7bcat", "formats.sas7bcat"])
def test_sas_takes_its_labels_from_a_catalog(data, monkeypatch, catalog):
    # No Python library writes these formats, so SPSS files stand in for both.
    for reader in ("read_sas7bdat", "read_sas7bcat"):
        monkeypatch.setattr(pyreadstat, reader, pyreadstat.read_sav)
    for path, labels in [("data.sas7bdat", "abcd"), (catalog, GRADES)]:
        pyreadstat.write_sav(data, path, variable_value_labels={"k": dict(enumerate(labels, 1))})
    assert list(open_table("data.sas7bdat").frame("k")["k"].cat.categories) == GRADES


def test_missing_codes_of_spss_are_missing_in_the_output_too():
    frame = pd.DataFrame({"age": [30, 99, 50]})
    labels = {"age": {99: "refused"}}
    pyreadstat.write_sav(frame, "a.sav", missing_ranges={"age": [99]}, variable_value_labels=labels)
    assert_allclose(open_table("a.sav").frame(["age"], missing="drop")["age"], [30, np.nan, 50])
    convert("a.sav", "out.csv")
    assert Path("out.csv").read_text() == "age,w\n30,0.5\n,0.5\n50,0.5\n"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_long_integers_stay_exact_beside_missing_cells(suffix):
    ids = pd.array(LONG_IDS, "Int64")
    file = open_table(save(pd.DataFrame({"id": ids, "x": 1}), suffix))
    assert file.frame(["id"], missing="drop")["id"].array.equals(ids)
    for role in ("text", "factors"):
        labels = file.frame(["id"], missing="drop", **{role: ["id"]})["id"]
        assert list(labels.dropna()) == [str(each) for each in ids.dropna()]


def test_text_that_parquet_stores_as_bytes_is_text():
    pq.write_table(pa.table({"g": [b"u", "é".encode()]}), "data.parquet")
    assert list(open_table("data.parquet").frame("g")["g"]) == ["u", "é"]


def test_parquet_with_frequencies_and_decimals(data, run):
    exact = data.assign(y=[Decimal(f"{each:.2f}") for each in data["y"]])
    result = run("mean", save(exact, ".parquet"), "--exclude", "x", "--freq-weights", "k")
    assert_allclose(result["params"], np.average(data["y"].round(2), weights=data["k"]))


@pytest.mark.parametrize("suffix", [*TYPED, ".sas7bdat", ".csv.gz", ".csv.bz2", ".csv.xz", ".zip"])
def test_a_file_that_is_cut_short_is_named(data, suffix):
    path = Path(f"data{suffix}")
    path.write_bytes(Path(save(data, suffix if suffix in WRITERS else ".xpt")).read_bytes()[:150])
    with pytest.raises(InputError, match=path.name):
        open_table(path)


def test_an_archive_must_hold_one_table():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("folder/a.csv", "x\n1\n")
        archive.writestr("__MACOSX/folder/._a.csv", "hidden")
    assert open_table("a.zip").names == ["x"]
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("b.csv", "y\n1\n")
    with pytest.raises(InputError, match="holds 2 files"):
        open_table("a.zip")


def test_text_that_unpacks_to_more_than_fits_is_refused(monkeypatch):
    import psutil

    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", b"1\n" * 2**24)
    little = psutil.virtual_memory()._replace(available=10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: little)
    with pytest.raises(TooLargeError, match=r"reading a\.zip"):
        open_table("a.zip")


@pytest.mark.parametrize("target", [".csv", ".tsv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("source", [*TYPED, ".csv", ".csv.gz"])
def test_an_output_keeps_codes_and_every_bit(data, source, target):
    data["note"] = ["+44 20", "@anna", 'a "b",\nc', "-none-"] * 12
    convert(path := save(data, source), output := f"out{target}")
    if target == ".parquet":
        written = pd.read_parquet(output)
    elif target == ".xlsx":
        names, *rows = openpyxl.load_workbook(output).active.values
        written = pd.DataFrame(rows, columns=names)
    else:
        separator = "\t" if target == ".tsv" else ","
        written = pd.read_csv(output, sep=separator, converters={"code": str, "x": float})
    for name in ("code", "note", "k"):
        assert list(written[name]) == list(data[name])
    assert list(written["x"]) == list(open_table(path).frame("x")["x"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["=1+1", "#N/A", " a\r\nb ", "x" * 32767], None),
        ([0.1 + 0.2, 1e-300], None),
        ([datetime.datetime(2024, 5, 6, 7, 8, 9)], None),
        ([7, 2**53 + 1, None, 8], [7, "9007199254740993", None, 8]),
        ([Decimal("0.12345678901234567891")], ["0.12345678901234567891"]),
        ([datetime.date(1850, 1, 2)], ["1850-01-02"]),
        ([pd.Timestamp("2024-01-01 10:00+00:00")], ["2024-01-01 10:00:00+00:00"]),
        ([np.inf], ["inf"]),
    ],
    ids=range(8),
)
def test_a_workbook_holds_each_cell_exactly(cells, expected):
    pq.write_table(pa.table({"a": cells}), "data.parquet")
    convert("data.parquet", "out.xlsx")
    assert sheet_column("out.xlsx") == (expected or cells)
    assert not {cell.data_type for cell in openpyxl.load_workbook("out.xlsx").active["A"]} & {*"fe"}


@pytest.mark.parametrize("cell", ["x" * 32768, "a\x1bb", "a_x0041_", b"\xff", [1]], ids=range(5))
def test_a_cell_that_a_workbook_cannot_hold_is_refused(cell):
    pq.write_table(pa.table({"a": [None, cell]}), "data.parquet")
    with pytest.raises(InputError, match=r"data\.parquet, row 2, column 'a': a sheet cannot hold"):
        convert("data.parquet", "out.xlsx")
    assert os.listdir() == ["data.parquet"]


def test_too_many_rows_for_a_workbook():
    pq.write_table(pa.table({"a": np.zeros(2**20)}), "data.parquet")
    with pytest.raises(InputError, match="does not fit in a sheet of 1,048,576 rows"):
        convert("data.parquet", "out.xlsx")


def test_a_missing_code_stays_in_the_output():
    Path("data.csv").write_text("a,b\n-99,1\n2.5,2\n")
    convert("data.csv", "out.xlsx", na_values=["-99"])
    assert sheet_column("out.xlsx") == [-99, 2.5]


def test_mixed_cells_of_a_sheet_become_text_in_parquet():
    days = [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 2, 3), None]
    frame = pd.DataFrame({"x": [1, 2.5, None], "a": [1, "01", True], "day": days})
    convert(save(frame, ".xlsx"), "out.parquet")
    written = pq.read_table("out.parquet").to_pydict()
    assert (written["x"], written["a"]) == ([1, 2.5, None], ["1", "01", "True"])
    assert pd.to_datetime(written["day"], format="mixed").equals(pd.to_datetime(days))


def test_the_new_column_goes_beside_merged_cells():
    book = openpyxl.Workbook()
    for row in [["Title"], ["x", "y", "note"], [1, 2, "a"], [3, 4, "b"]]:
        book.active.append(row)
    for area in ("A1:H1", "C3:E3"):
        book.active.merge_cells(area)
    book.save("data.xlsx")
    convert("data.xlsx", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["F"]] == [None, "w", 0.5, 0.5]
    assert set(map(str, sheet.merged_cells)) == {"A1:H1", "C3:E3"}


@pytest.mark.parametrize("output", ["-o o.csv", "-o o.parquet", "-o o.xlsx", "--plot o.png"])
def test_a_write_that_runs_out_of_room_names_its_file(data, capsys, output):
    resource = pytest.importorskip("resource")
    Path("margins.csv").write_text("variable,mean\nx,0\n")
    command = ["reweight", save(data, ".csv"), "--margins", "margins.csv", *output.split()]
    assert main(command) == 0
    Path(command[-1]).write_text("old")
    before, limits = sorted(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status = main(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert capsys.readouterr().err.startswith(f"elinfer: error: {command[-1]}: ")
    assert (sorted(os.listdir()), Path(command[-1]).read_text()) == (before, "old")


@pytest.mark.parametrize("command", ["mean --help", "mean statsmodels:engel --null 950 600"])
def test_printing_to_a_stream_without_greek_letters(command):
    done = subprocess.run(
        [sys.executable, "-m", "elinfer", *command.split()],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"divergence" in done.stdout

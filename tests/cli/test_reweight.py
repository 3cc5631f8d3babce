import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer.cli import main

DATA = 'id,group,w,y,note\r\n007,A,1,1.50,"a, b"\r\n008,A,3,2,\r\n009,B,2,4,=1+1\r\n010,B,2,7,x\r\n'
MARGINS = "variable,level,total\ngroup,A,8\ngroup,B,4\n"
COMMAND = "data.csv --margins margins.csv --design-weights w --output out.csv"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_bytes(DATA.encode())
    Path("margins.csv").write_text(MARGINS)

    def run(line, status=0):
        found = main(["reweight", *line.split()])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run


def test_the_output_keeps_every_byte_of_the_input(run):
    assert "effective sample size" in run(COMMAND).out
    lines = [line.rsplit(",", 1) for line in Path("out.csv").read_bytes().decode().split("\r\n")]
    assert [line[0] for line in lines] == DATA.split("\r\n")
    assert_allclose([float(line[1]) for line in lines[1:-1]], [2, 6, 2, 2])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "Variable;Category;Count\nGROUP;a;8,0\n;b;4,0\n"),
        ("m.csv", "variable,level,total\ngroup,A,8\ngroup,B,4\ngroup,Total,12\n"),
        (
            "m.csv",
            "variable,level,total,percent\npopulation,,12,\ngroup,A,,66.66\ngroup,B,,33.33\n",
        ),
        ("m.csv", "variable,level,total\ngroup,A,8\ngroup,B,4\nTotal,,12\n"),
        ("m.csv", "variable,level,total\ngroup*w,A*1.0,2\ngroup*w,A*3,6\ngroup*w,B*2,4\n"),
        ("m.csv", "variable,level,total,share\npopulation,,12,\ngroup,A,,66%\ngroup,B,,0.33\n"),
        ("m.csv", "variable;level;total;percent\npopulation;;12;\ngroup;A;;66,6 %\n;B;;33,3\n"),
        ("m.json", '{"totals": {"group": {"A": 8, "B": 4}}, "population": 12}'),
    ],
)
def test_other_ways_to_write_the_margins(run, name, text):
    Path("data.csv").write_text("group,w,d\nA,1,1\nA,3,3\nB,2,2\nB,2,2\n")
    Path(name).write_text(text)
    run(f"data.csv --margins {name} --design-weights d -o out.csv --rescale")
    assert_allclose(pd.read_csv("out.csv")["weight"], [2, 6, 2, 2])


def test_estimates_are_the_librarys(run):
    output = json.loads(run(f"{COMMAND} --mean Y --total y --json --plot b.png").out)
    result = elinfer.reweight(
        pd.read_csv("data.csv"), {"group": {"A": 8, "B": 4}}, design_weights="w"
    )
    assert_allclose(output["mean"]["conf_int"], result.mean("y").conf_int())
    assert_allclose(output["total"]["bse"], result.total("y").bse)
    assert output["effective_sample_size"] == pytest.approx(3)
    assert Path("b.png").stat().st_size


def test_a_reference_sample(run):
    Path("trusted.csv").write_text("Group,v\na,5\na,3\nb,4\n")
    run("data.csv --reference trusted.csv --columns group --reference-weights v -o out.csv")
    assert_allclose(pd.read_csv("out.csv")["weight"], [4, 4, 2, 2])


def test_dropped_rows_stay_and_the_name_does_not_clash(run):
    Path("data.csv").write_text("group,weight\nA,1\n,5\nA,3\nB,2\n")
    line = "data.csv --margins margins.csv --design-weights weight -o out.csv"
    assert "line 3" in run(line, 2).err
    assert "calibrated_weight" in run(f"{line} --missing drop").err
    assert_allclose(pd.read_csv("out.csv")["calibrated_weight"], [2, float("nan"), 6, 4])


@pytest.mark.parametrize(
    ("margins", "options", "words"),
    [
        (MARGINS + "group,C,1\n", "", "no row with 'C'"),
        (MARGINS + "group,a,1\n", "", "line 4"),
        (MARGINS + "group,Total,13\n", "", "line 4"),
        (MARGINS + "population,,13\n", "", "different sums"),
        ("variable,total\ny,30\nw,20\nTotal,50\n", "", "line 4: 'Total' adds up"),
        (MARGINS + "y,,1000\n", "", "'y'"),
        (MARGINS + "y,,\n", "", "one value"),
        (MARGINS + "height,,3\n", "", "no column 'height'"),
        (MARGINS, "--bounds 0.9 1.1", "bounds"),
        (MARGINS, "--output margins.csv", "write over"),
        (MARGINS + "group,NA,1\n", "", "--na-values"),
        ("variable,level,total\ngroup,NA,1\ngroup,A,8\n", "", "--na-values"),
        (MARGINS, "--output -", "cannot write -"),
        (MARGINS, "--output out.dta", "cannot write out.dta"),
        (MARGINS, "--output out.csv.gz", "cannot write out.csv.gz"),
        ("a,b\n1,2\n", "", "needs the columns"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(run, margins, options, words):
    Path("margins.csv").write_text(margins)
    error = run(f"{COMMAND} {options}", 2).err
    assert words in error
    assert error.count("\n") == 1
    assert not Path("out.csv").exists()


def test_the_guides_command_and_margins_file(run):
    guide = (Path(__file__).parents[2] / "docs/guides/reweighting.md").read_text(encoding="utf-8")
    Path("margins.csv").write_text(re.search(r"```text\n(variable,[^`]*)", guide)[1])
    health = ["excellent", "good", "fair", "poor"] * 2
    sample = pd.DataFrame({"health": health, "diseases": [5] * 4 + [20] * 4, "visits": range(8)})
    sample.to_csv("sample.csv", index=False)
    run(re.search(r"\$ elinfer reweight (.*)", guide)[1])
    weights = pd.read_csv("weighted.csv")["weight"]
    assert weights[sample["health"] == "poor"].sum() == pytest.approx(302)
    assert weights @ sample["diseases"] / weights.sum() == pytest.approx(11.24)


def test_na_as_a_level(run):
    Path("data.csv").write_text(DATA.replace(",A,", ",NA,"), newline="")
    Path("margins.csv").write_text(MARGINS.replace(",A,", ",NA,"))
    run(f"{COMMAND} --na-values")
    assert_allclose(pd.read_csv("out.csv")["weight"], [2, 6, 2, 2])


def test_a_design_without_targets(run):
    output = json.loads(run("data.csv --design-weights w --total y --json -o out.csv").out)
    assert_allclose(output["total"]["params"], 29.5)
    assert_allclose(pd.read_csv("out.csv")["weight"], [1, 3, 2, 2])
    assert "--margins" in run("data.csv -o out.csv", 2).err


def test_another_separator_keeps_the_text_of_each_cell(run):
    run("data.csv --margins margins.csv -o out.tsv")
    run("out.tsv --margins margins.csv -o back.csv --name again")
    before = pd.read_csv("data.csv", dtype=str)
    pd.testing.assert_frame_equal(pd.read_csv("back.csv", dtype=str)[before.columns], before)


def test_a_telephone_number_stays_text(run):
    Path("data.csv").write_text("group,phone\nA,+4420\nB,+331\n")
    run("data.csv --margins margins.csv -o out.parquet")
    assert list(pd.read_parquet("out.parquet")["phone"]) == ["+4420", "+331"]


def test_text_does_not_become_a_formula_by_way_of_a_text_file(run):
    pd.read_csv("data.csv").to_parquet("data.parquet")
    error = run("data.parquet --margins margins.csv -o out.csv", 2).err
    assert "row 3, column 'note': '=1+1' would run as a formula" in error
    assert not Path("out.csv").exists()


def test_a_stata_file_is_matched_to_margins_by_its_labels(run):
    data = pd.read_csv("data.csv").assign(group=[2, 2, 1, 1], site=[1, 2, 3, 4])
    labels = {"group": {1: "B", 2: "A", 3: "unused"}, "site": dict(enumerate("pqrs", 1))}
    data[["group", "site", "w", "y"]].to_stata("data.dta", write_index=False, value_labels=labels)
    line = "data.dta --margins margins.csv --design-weights w --clusters site -o out.csv"
    output = json.loads(run(f"{line} --total y --by group --json").out)
    totals = dict(zip(output["total"]["names"], output["total"]["params"], strict=True))
    assert totals == pytest.approx({"A": 2 * 1.5 + 6 * 2, "B": 2 * 4 + 2 * 7})
    assert_allclose(pd.read_csv("out.csv")[["group", "weight"]].T, [[2, 2, 1, 1], [2, 6, 2, 2]])


def test_codes_in_margins_and_references_stay_apart(run):
    codes = ["1.1", "1.10", str(2**53), str(2**53 + 1)]
    pd.DataFrame({"code": codes}).assign(y=1).to_csv("data.csv", index=False)
    rows = "".join(f"code,{code},{total}\n" for total, code in enumerate(codes, 1))
    Path("margins.csv").write_text("variable,level,total\n" + rows)
    run("data.csv --margins margins.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv")["weight"], [1, 2, 3, 4])
    Path("data.csv").write_text("code,y\n1.1,1\n1.1,2\n2,3\n2,4\n")
    Path("trusted.csv").write_text("code,y\n1.1,1\n1.10,1\n2.0,1\n")
    assert "1.10" in run("data.csv --reference trusted.csv --categories code", 2).err


@pytest.mark.filterwarnings("default::elinfer.ElinferWarning")
def test_no_formula_is_lost_in_silence(run):
    book = openpyxl.Workbook()
    for row in [["group", "x", "y"], ["A", 1, "=B2*2"], ["B", 2, "=B3*2", "=B3*3"]]:
        book.active.append(row)
    book.save("plain.xlsx")
    # openpyxl saves no values with formulas, so give the first one its own.
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("data.xlsx", "w") as saved:
        for name in plain.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", plain.read(name), count=1))
    assert "formulas (cells: 1)" in run("data.xlsx --margins margins.csv -o out.xlsx").err
    rows = list(openpyxl.load_workbook("out.xlsx").active.values)
    assert [row[2:4] for row in rows[1:]] == [(2, None), ("=B3*2", "=B3*3")]
    assert [row[4] for row in rows] == ["weight", pytest.approx(8), pytest.approx(4)]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ("--design-weights w --max-weight 5", [3, 5, 2, 2]),
        ("--design-weights w --bounds 0.6 1.4 --scale-design-weights", [2, 6, 2, 2]),
        ("--bounds 1 5 --design-weights one", [4, 4, 2, 2]),
        ("--households home", [4, 4, 2, 2]),
    ],
)
def test_bounds_a_cap_and_households(run, options, weights):
    Path("data.csv").write_text("group,w,one,home\nA,1,1,p\nA,3,1,p\nB,2,1,q\nB,2,1,r\n")
    run(f"data.csv --margins margins.csv -o out.csv {options}")
    assert_allclose(pd.read_csv("out.csv")["weight"], weights)


def test_a_row_that_lacks_a_margin_is_kept_and_text_gives_shares(run):
    Path("data.csv").write_text("group,vote,code\nA,x,1\nA,y,1\n,x,2\nB,y,2\n")
    line = "data.csv --margins margins.csv --missing keep -o out.csv --json"
    output = json.loads(run(f"{line} --mean vote --share code").out)
    weights = pd.read_csv("out.csv")["weight"]
    assert_allclose(weights, [3, 3, 3, 3])
    assert output["mean"]["names"] == ["vote = x", "vote = y"]
    assert_allclose(output["share"]["params"], [0.5, 0.5])


@pytest.mark.parametrize(
    ("margins", "options", "words"),
    [
        (MARGINS + "population,,12.1\n", "", "pass --rescale to"),
        (MARGINS + "population,,30\n", "--rescale", "more than rounding"),
        (MARGINS, "--max-weight 3.5", "under --max-weight 3.5:"),
        (MARGINS, "--max-weight -1", "--max-weight must"),
        (MARGINS, "--bounds 1 4", "--bounds must enclose 1"),
        (MARGINS, "--design-weights w --bounds 0.9 1.1", "pass --scale-design-weights"),
        (MARGINS, "--strata id --mean y", "--single-unit centre"),
        (MARGINS, "--households max_weight", "--households: data.csv has no column 'max_weight'"),
        ("variable,mean\ny,3\n", "--total y", "with --population"),
    ],
)
def test_errors_name_the_commands_options(run, margins, options, words):
    Path("margins.csv").write_text(margins)
    assert words in run(f"data.csv --margins margins.csv {options}", 2).err

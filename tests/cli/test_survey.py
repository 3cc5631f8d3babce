"""Surveys on the command line give the library's numbers, and errors that name its options."""

import json

import numpy as np
import pandas as pd
import pytest

import elinfer
from elinfer.cli import main

_rng, _row = np.random.default_rng(0), np.arange(240)
DATA = pd.DataFrame({"h": _row // 20, "psu": _row // 10, "w": _rng.integers(1, 5, 240)})
DATA = DATA.assign(y=_rng.gamma(2, size=240).round(2), sex=_rng.choice(["f", "m"], 240))
DATA = DATA.assign(code=_rng.integers(1, 4, 240), state=_row % 48, lone=_row // 10 * (_row < 20))
DESIGN = elinfer.survey_design(DATA, "w", strata="h", clusters="psu")
PLAN = "--design-weights w --strata h --clusters psu"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("d.csv", index=False)

    def run(words, file="d.csv"):
        status, printed = main(["survey", file, *words.split()]), capsys.readouterr()
        if status or "--json" not in words:
            return printed.err if status else printed.out
        return json.loads(printed.out)

    return run


def test_estimates_in_a_subpopulation(run):
    found = run(f"{PLAN} --mean y sex --quantile y --crosstab sex h --where code=1 code=2 --json")
    part = DESIGN.subset(DATA.code < 3)
    assert found["mean"]["bse"] == pytest.approx(list(part.mean(["y", "sex"]).bse))
    assert found["quantile"]["params"] == pytest.approx(list(part.quantile("y").params))
    assert found["crosstab"]["test"]["pvalue"] == pytest.approx(
        part.crosstab("sex", "h").test().pvalue
    )


def test_codes_give_shares_and_every_domain_is_shown(run):
    assert "code = 3 | sex = m" in run(f"{PLAN} --share code --by sex")
    assert "\n47 " in run(f"{PLAN} --mean y --by state")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_raked_replicates_are_written_beside_the_columns_and_read_back(run, tmp_path, suffix):
    (tmp_path / "m.csv").write_text("variable,level,percent\nsex,f,57\nsex,m,42\n")
    raking = "--margins m.csv --population 700 --rescale --max-weight 5"
    scheme = "--replicates brr --fay 0.5 --mean y --json"
    made = run(f"{PLAN} {raking} --write-replicates r.{suffix} {scheme}")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[suffix]
    written = read(f"r.{suffix}")
    pd.testing.assert_frame_equal(written[list(DATA)], DATA, check_dtype=False)
    assert written.weight.max() == pytest.approx(5)
    assert written.weight_rep7[DATA.sex == "f"].sum() == pytest.approx(700 * 57 / 99)
    back = run(f"--design-weights weight --replicate-weights weight_* {scheme}", f"r.{suffix}")
    assert back["mean"]["bse"] == pytest.approx(made["mean"]["bse"])


def test_a_regression_takes_a_files_replicates(run, capsys):
    run(f"{PLAN} --replicates brr --write-replicates r.csv")
    capsys.readouterr()
    words = "--design-weights WEIGHT --replicate-weights weight* --replicates brr --json"
    assert main(["fit", "r.csv", "y ~ sex", *words.split()]) == 0
    halves = elinfer.survey_design(DATA, "w", strata="h", clusters="psu", replicates="brr")
    expected = elinfer.lm("y ~ sex", DATA, design=halves).bse
    assert json.loads(capsys.readouterr().out)["bse"] == pytest.approx(list(expected))


def test_repeated_options_add_up_and_conditions_compare(run):
    words = "--mean y --mean w --where y>=1 --where code!=2 --where sex==F --json"
    part = DESIGN.subset((DATA.y >= 1) & (DATA.code != 2) & (DATA.sex == "f"))
    assert run(f"{PLAN} {words}")["mean"]["params"] == pytest.approx(
        list(part.mean(["y", "w"]).params)
    )


def test_each_stage_has_its_own_flag(run):
    found = run("--design-weights w --clusters h --clusters psu --mean y --json")
    stages = elinfer.survey_design(DATA, "w", clusters=["h", "psu"])
    assert found["mean"]["bse"] == pytest.approx(list(stages.mean("y").bse))


@pytest.mark.parametrize(
    ("command", "options", "inputs"),
    [
        ("survey", "--clusters psu --mean y w", "d.csv"),
        ("survey", "--quantile y --probs 0.2 0.5", "d.csv"),
        ("reweight", "--mean y --by sex code", "d.csv"),
        ("effect", "--treatment code --outcome y --covariates w sex", "d.csv"),
        ("fit", "--calibration chi2 --na-values -99", "d.csv y~w"),
    ],
)
def test_a_list_does_not_swallow_the_files_name(run, capsys, command, options, inputs):
    printed = []
    for line in (f"{command} {inputs} {options}", f"{command} {options} {inputs}"):
        assert main(line.split()) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--strata lone --clusters psu --mean y", "pass --single-unit centre"),
        ("--mean y --strata h --strata psu", "--strata is given twice"),
        ("--mean y --calibration bootstrap", "--calibration bootstrap does not"),
        ("--mean y --replicates none", "--replicates must be"),
        ("--mean y --by sex sex", "--by names a column twice"),
        ("--mean y --where y>high", "needs a number"),
        ("--mean y --rescale", "--rescale goes with --margins"),
        ("--total y", "pass --design-weights or --fpc"),
        ("--mean y --replicates fay", "--fay 0.5"),
        ("--mean y --design-weights w --replicate-weights h psu", "--replicates jackknife"),
        ("--mean y --where sex=x", "'sex' has no 'x'"),
    ],
)
def test_errors_name_the_commands_options(run, words, advice):
    assert advice in run(words)

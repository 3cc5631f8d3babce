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


def test_raked_replicates_are_written_and_read_back(run, tmp_path):
    (tmp_path / "m.csv").write_text("variable,level,total\nsex,f,400\nsex,m,300\n")
    scheme = "--replicates brr --fay 0.5 --mean y --json"
    made = run(f"{PLAN} --margins m.csv --write-replicates r.csv {scheme}")
    pd.read_csv("r.csv").assign(y=DATA.y).to_csv("both.csv", index=False)
    back = run(f"--design-weights weight --replicate-weights rep* {scheme}", "both.csv")
    assert back["population"] == pytest.approx(700)
    assert back["mean"]["bse"] == pytest.approx(made["mean"]["bse"])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--strata lone --clusters psu --mean y", "pass --single-unit centre"),
        ("--total y", "pass --design-weights or --fpc"),
        ("--mean y --replicates fay", "--fay 0.5"),
        ("--mean y --design-weights w --replicate-weights h psu", "--replicates jackknife"),
        ("--mean y --where sex=x", "'sex' has no 'x'"),
    ],
)
def test_errors_name_the_commands_options(run, words, advice):
    assert advice in run(words)

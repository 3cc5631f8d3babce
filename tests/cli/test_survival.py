"""Censored data on the command line give the library's numbers."""

import json

import numpy as np
import pandas as pd
import pytest

import elinfer
from elinfer.cli import main

N = 60
_rng = np.random.default_rng(0)
DATA = pd.DataFrame({"days": _rng.integers(2, 99, N), "died": 1 * (_rng.random(N) < 0.7)})
DATA = DATA.assign(arm=["drug", "placebo"] * (N // 2), age=_rng.integers(30, 80, N))
DATA = DATA.assign(status=DATA.died + 1, fate=np.where(DATA.died, "Dead", "Alive"))
DATA = DATA.assign(site=np.arange(N) % 3, start=DATA.days // 4)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("trial.csv", index=False, sep=";")

    def run(command, *words):
        status = main([command, "trial.csv", *words])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.mark.parametrize("event", ["died", "status --event-value 2", "fate --event-value dead"])
def test_survival_compares_groups(run, event):
    words = f"--time days --event {event} --group arm --control placebo --restricted-mean 60"
    found = run("survival", *words.split(), "--entry", "start", "--json")
    curve = elinfer.survival(DATA.days, DATA.died, DATA.arm, DATA.start)
    ratio = found["restricted_mean_ratio"][0]
    assert ratio.pop("name") == "drug / placebo"
    assert ratio == pytest.approx(dict(curve.restricted_mean(60).ratio("placebo").tidy().iloc[0]))
    pd.testing.assert_frame_equal(pd.DataFrame(found["curve"]), curve.table())


def test_survival_draws_a_band(run, tmp_path):
    found = run(
        "survival", *["--time", "days", "--event", "died", "--band", "--json"], "--plot", "a.svg"
    )
    band = elinfer.survival(DATA.days, DATA.died).band()
    pd.testing.assert_frame_equal(pd.DataFrame(found["band"]), band.table())
    assert "at risk" in (tmp_path / "a.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--event status", "as 2. Say which value is the event with --event-value"),
        ("--event fate", "--event-value"),
        ("--event fate --event-value 1", "does not occur"),
        ("--event died --group arm --control none", "'drug', 'placebo'"),
    ],
)
def test_survival_names_what_is_wrong(run, words, message):
    assert message in run("survival", "--time", "days", *words.split())


@pytest.mark.parametrize("event", ["died", "I(status == 2)", "I(fate == 'Dead')"])
def test_fit_gives_cox_and_aft(run, event):
    words = ["--baselines", "site", "--entry", "start", "--hazard-ratios", "--json"]
    found = run("fit", "days ~ age + arm", "--event", event, *words)
    cox = elinfer.cox("days ~ age + arm", DATA, "died", strata="site", entry="start")
    np.testing.assert_allclose(found["conf_int"], np.exp(cox.conf_int()))
    found = run("fit", "log(days) ~ age", "--event", event, "--aft", "--json")
    np.testing.assert_allclose(found["params"], elinfer.aft("log(days) ~ age", DATA, "died").params)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--aft", "needs --event"),
        ("--event died --horizon 50", "needs --aft"),
        ("--event died --aft --horizon 1", "after the first event"),
        ("--event status", "I(status == 2)"),
        ("--event fate", "\"I(status == '"),
        ("--event died --strata site", "--baselines"),
        ("--event died --aft --entry start", "for Cox's model"),
        ("--event died --odds-ratios", "cannot be combined"),
    ],
)
def test_fit_names_what_is_wrong(run, words, message):
    assert message in run("fit", "days ~ age", *words.split())


def test_survival_writes_its_summaries_as_a_table(run, tmp_path):
    words = "--time days --event died --group arm --quantile 0.25 0.5 --at 9 -o out.txt --json"
    found, lines = run("survival", *words.split()), (tmp_path / "out.txt").read_text().split("\n")
    assert any(line.startswith("Survival at 9: differences: placebo - drug") for line in lines)
    first = found["quantile_difference"][0]
    (line,) = [each for each in lines if first["name"] == "placebo - drug at 0.25" in each]
    assert f"[{first['lower']:.3f}, {first['upper']:.3f}]" in line

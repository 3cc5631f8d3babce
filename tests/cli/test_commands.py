import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import elinfer
from elinfer.cli import main

CHI2 = ("--calibration", "chi2")


@pytest.fixture
def data(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4)), columns=["a", "b", "z1", "z2"])
    frame["a"] += frame["z1"] + frame["z2"]
    frame["y"] = 1 + frame["a"] + rng.normal(size=60)
    frame["events"], frame["times"] = rng.poisson(3, 60), rng.integers(1, 4, 60)
    frame["arm"], frame["site"] = ["treated", "control"] * 30, np.arange(60) // 3
    monkeypatch.chdir(tmp_path)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    def run(*arguments):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=refuse)

    return run


def test_mean_agrees_with_statsmodels(data, run):
    result = run("mean", "data.csv", "--columns", "a", "b", "--null", "-1e-1", "0.1", *CHI2)
    peer = sm.emplike.DescStat(data[["a", "b"]].to_numpy())
    expected = peer.mv_test_mean(np.array([-0.1, 0.1]), return_weights=True)[:2]
    assert [result["statistic"], result["pvalue"]] == pytest.approx(expected)
    interval = sm.emplike.DescStat(data["b"].to_numpy()).ci_mean()
    assert result["conf_int"][1] == pytest.approx(interval)
    assert (result["names"], result["status"], result["df"]) == (["a", "b"], "OPTIMAL", 2)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--divergence -0.5 --calibration f", {"divergence": -0.5, "calibration": "f"}),
        ("--augment adjusted --rng 3", {"augment": "adjusted", "rng": 3}),
        ("--calibration bootstrap --n-resamples 99", {"calibration": elinfer.Bootstrap(99)}),
        ("--penalty ridge:0.5", {"penalty": elinfer.Ridge(0.5)}),
        ("--freq-weights times", {"freq_weights": "times"}),
        ("--clusters site", {"clusters": "site"}),
        ("--blocks 4", {"blocks": 4}),
    ],
)
def test_options_reach_the_library(data, run, arguments, options):
    result = run("mean", "data.csv", "--columns", "a,b", "--null", "0", *arguments.split())
    named = [options[name] for name in ("freq_weights", "clusters") if name in options]
    test = elinfer.mean(data[["a", "b", *named]], **options).test([0, 0])
    assert [result["statistic"], result["pvalue"]] == pytest.approx([test.statistic, test.pvalue])


def test_an_infinite_statistic_is_strict_json(data, run):
    result = run("mean", "data.csv", "--columns", "a", "--null", "99", *CHI2)
    assert (result["statistic"], result["status"]) == ("Infinity", "OUTSIDE_HULL")


def test_the_default_columns_are_the_numbers(data, capsys):
    assert main(["mean", "data.csv", "--exclude", "site", "--freq-weights", "times", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["names"] == ["a", "b", "z1", "z2", "y", "events"]
    assert printed.err == "elinfer: warning: columns of text or dates were left out: 'arm'\n"


def test_groups_and_files_give_the_same_two_samples(data, run):
    for arm, rows in data.groupby("arm"):
        rows.to_parquet(f"{arm}.parquet")
    options = ("--columns", "a", "b", *CHI2)
    groups = run("mean", "data.csv", "--group", "arm", *options)
    files = run("mean", "control.parquet", "treated.parquet", *options)
    turned = run("mean", "data.csv", "--group", "arm", "--levels", "treated", "control", *options)
    means = data.groupby("arm")[["a", "b"]].mean()
    assert groups["params"] == pytest.approx(list(means.loc["control"] - means.loc["treated"]))
    assert groups["difference"] == "'control' minus 'treated'"
    assert turned["params"] == pytest.approx([-each for each in files["params"]])
    assert groups["statistic"] == pytest.approx(files["statistic"])


def test_a_refusal_names_the_groups(data, capsys):
    data[:3].to_csv("data.csv", index=False)
    assert main(["mean", "data.csv", "--columns", "a", "--group", "arm"]) == 2
    assert "(x minus y is 'control' minus 'treated')" in capsys.readouterr().err


def test_dropped_rows_are_counted(data, run):
    data.loc[0, "a"], data.loc[1, "arm"], data.loc[2, "y"] = np.nan, None, np.nan
    data.to_csv("data.csv", index=False)
    drop = ("--missing", "drop", *CHI2)
    assert run("mean", "data.csv", "--columns", "a", *drop)["n_dropped"] == 1
    assert run("mean", "data.csv", "--columns", "a", "--group", "arm", *drop)["n_dropped"] == 2
    assert run("fit", "data.csv", "y ~ a + arm", *drop)["n_dropped"] == 3


def test_many_columns_name_those_that_differ(data, run):
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(20, 30))).add_prefix("g")
    wide.assign(g7=wide["g7"] + 3).to_csv("wide.csv", index=False)
    assert [row["name"] for row in run("mean", "wide.csv", "--null", "0")["drivers"]] == ["g7"]


def test_a_data_set_gives_a_test_intervals_and_figures(data, capsys, tmp_path):
    plots = ["--plot", "region.png", "--plot-weights", "weights.svg"]
    assert main(["mean", "statsmodels:engel", "--null", "950", "600", *plots]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("foodexp", "624.15", "upper 95%", "p-value"))
    assert (tmp_path / "region.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (tmp_path / "weights.svg").read_text()


@pytest.mark.parametrize(
    "formula", ["y ~ a + arm", "y ~ a * b + C(times)", "np.exp(b) ~ I(a ** 2) + Q('z1') - 1"]
)
def test_linear_models_agree_with_least_squares(data, run, formula):
    result = run("fit", "data.csv", formula, *CHI2)
    assert sorted(result["params"]) == pytest.approx(sorted(smf.ols(formula, data).fit().params))


def test_a_formula_reads_only_its_columns_in_any_case(data, run):
    dirty = data.astype({"b": object}).rename(columns={"a": "Dose (mg)", "y": "Y"})
    dirty.loc[3, "b"] = "lost"
    dirty.to_csv("data.csv", index=False)
    result = run("fit", "data.csv", "y ~ `dose (mg)`", *CHI2)
    assert result["params"] == pytest.approx(list(smf.ols("y ~ a", data).fit().params))


def test_a_poisson_model_with_an_exposure(data, run):
    options = ("--family", "poisson", "--offset", "log(times)", "--test", "a = 0", *CHI2)
    result = run("fit", "data.csv", "events ~ a", *options)
    peer = smf.glm("events ~ a", data, family=sm.families.Poisson(), exposure=data["times"]).fit()
    assert result["params"] == pytest.approx(list(peer.params), rel=1e-5)
    assert result["df"] == 1


def test_instruments(data, run):
    result = run("fit", "data.csv", "y ~ a", "--instruments", "z1 + z2", *CHI2)
    fit = elinfer.iv("y ~ a", data, instruments="z1 + z2", calibration="chi2")
    assert result["params"] == pytest.approx(list(fit.params))
    assert result["overid_test"]["statistic"] == pytest.approx(fit.overid_test().statistic)
    result = run("fit", "data.csv", "y ~ a", "--instruments", "z1 + z2", "--estimator", "2sls")
    first = sm.OLS(data.a, sm.add_constant(data[["z1", "z2"]])).fit().fittedvalues
    assert result["params"] == pytest.approx(
        list(sm.OLS(data.y, sm.add_constant(first)).fit().params)
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("median data.csv", "invalid choice"),
        ("mean", "required: FILE"),
        ("mean absent.csv", "absent.csv: No such file"),
        ("mean .", "Is a directory"),
        ("mean statsmodels:iris", "no data set 'iris'; it has anes96"),
        ("mean data.csv --encoding klingon", "no text encoding named 'klingon'"),
        ("mean data.csv --columns arm", "line 2, column 'arm': 'treated' is not a number"),
        ("mean data.csv --columns a A", "named twice"),
        ("mean data.csv --columns a b --null 1", "each of the 2 parameters ('a', 'b'), but has 1"),
        ("mean data.csv --null 1,5", "write decimals with a point"),
        ("mean data.csv --alpha 95", "--alpha: 95 is not strictly between"),
        ("mean data.csv --divergence kl", "divergence 'kl' is unknown"),
        ("mean data.csv --penalty lasso", "--penalty lasso is none of"),
        ("mean data.csv --n-resamples 10", "needs --calibration"),
        ("mean data.csv --freq-weights b", "not negative"),
        ("mean data.csv --group times", "has 3: '1', '2', '3'; choose two with --levels"),
        ("mean data.csv --group arm --levels a b", "which has 'control', 'treated'"),
        ("mean data.csv --plot region.txt", "must end in"),
        ("mean data.csv --plot nowhere/region.png", "does not exist"),
        ("mean data.csv --columns a --plot p.png --plot-weights w.png", "give --null"),
        ("fit data.csv y", "has no ~"),
        ("fit data.csv y~c", "no column 'c'"),
        ("fit data.csv y~a+", "formula"),
        ("fit data.csv y~a --link log", "--link needs --family"),
        ("fit data.csv y~a --family weibull", "weibull"),
        ("fit data.csv y~a --test c=0", "parameters 'Intercept', 'a'"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(data, capsys, tmp_path, command, cause):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert line.startswith("elinfer: error: ")
    assert cause in line
    assert printed.out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.parametrize("command", [[], ["mean"], ["fit"]])
def test_help_loads_no_numerical_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "elinfer", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("usage: elinfer")
    assert "numpy" not in done.stderr


def test_fit_takes_a_design_weights_and_trials(data, run):
    data = data.assign(w=data.times / 0.7, n=data.events + 2, half=data.site // 10)
    data.to_csv("data.csv", index=False)
    plan = ("--design-weights", "w", "--strata", "half", "--clusters", "site")
    design = elinfer.survey_design(data, "w", strata="half", clusters="site")
    assert run("fit", "data.csv", "y ~ a", *plan)["bse"] == pytest.approx(
        list(elinfer.lm("y ~ a", data, design=design).bse)
    )
    options = ("--family", "binomial", "--trials", "n", "--weights", "I(1 / w)")
    fit = elinfer.glm("events ~ a + arm", data, "binomial", trials="n", weights=1 / data.w)
    for asked, expected in [
        (["--odds-ratios"], fit.odds_ratios()),
        (["--marginal-effects"], fit.marginal_effects()),
        (["--ratios", "arm"], fit.contrast("arm", kind="ratio")),
    ]:
        result = run("fit", "data.csv", "events ~ a + arm", *options, *asked)
        np.testing.assert_allclose(result["conf_int"], expected.conf_int(), rtol=1e-5)


def test_quantile_regression_is_the_librarys(data, run):
    asked = ("--quantile", "0.25", "0.5", "--plot-coefficients", "slopes.png")
    result = run("fit", "data.csv", "y ~ a + arm", *asked)
    expected = elinfer.quantile_regression("y ~ a + arm", data, [0.25, 0.5])
    np.testing.assert_allclose(result["conf_int"], expected.conf_int(), rtol=1e-5)
    assert Path("slopes.png").stat().st_size > 10_000


def test_fractional_counts_name_the_commands_own_option(data, capsys):
    data.assign(b=data.b.abs()).to_csv("data.csv", index=False)
    for command in (["fit", "data.csv", "y ~ a"], ["mean", "data.csv", "--columns", "y"]):
        assert main([*command, "--freq-weights", "b"]) == 2
        said = capsys.readouterr().err
        assert "line 2" in said and "--design-weights" in said and "=" not in said


def test_fit_writes_its_models_side_by_side(data, capsys, tmp_path):
    formulas = ["y ~ a", "y ~ a + arm"]
    assert main(["fit", "data.csv", *formulas, "-o", "table.md", *CHI2]) == 0
    table = elinfer.table([elinfer.lm(each, data, calibration="chi2") for each in formulas])
    assert capsys.readouterr().out == f"{table}\n"
    assert (tmp_path / "table.md").read_text("utf-8") == table.to_markdown() + "\n"
    data.to_csv("data.txt", index=False)
    assert main(["fit", "data.txt", "y ~ a", "--table", "data.txt"]) == 2
    assert "also an input" in capsys.readouterr().err


@pytest.mark.parametrize("place", [0, 1])
def test_clusters_may_stand_before_the_file_or_the_formula(data, run, place):
    line = ["data.csv", "y ~ a"]
    line[place:place] = ["--clusters", "site"]
    expected = elinfer.lm("y ~ a", data, clusters="site").bse
    assert run("fit", *line, *CHI2)["bse"] == pytest.approx(list(expected))


def test_fit_absorbs_effects_and_clusters_both_ways(data, run):
    fit = elinfer.lm("y ~ a | site + arm", data, clusters=["site", "events"])
    both = ("--clusters", "site", "--clusters", "events")
    result = run("fit", "data.csv", "y ~ a | site + arm", *both)
    np.testing.assert_allclose(result["conf_int"], fit.conf_int(), rtol=1e-6)
    result = run("fit", "data.csv", "y ~ a", "--controls", "z1", "z2")
    assert result["bse"] == pytest.approx(
        list(elinfer.lm("y ~ a", data, controls=data[["z1", "z2"]].to_numpy()).bse)
    )


def test_fit_predicts_the_rows_of_another_file(data, run, capsys, tmp_path):
    (tmp_path / "new.csv").write_text("A;arm;site;y;times\n0,5;treated;3;;2\n1,5;treated;3;?;2\n")
    new = pd.DataFrame({"a": [0.5, 1.5], "arm": "treated", "site": 3, "times": 2})
    line = ["fit", "data.csv", "events ~ a + arm", "--predict", "new.csv"]
    fit = elinfer.glm("events ~ a + arm", data, "poisson", offset="log(times)")
    result = run(*line, "--family", "poisson", "--offset", "log(times)", "--plot", "curve.svg")
    np.testing.assert_allclose(result["conf_int"], fit.predict(new).conf_int(), rtol=1e-6)
    assert result["names"] == [2, 3] and "interval" in (tmp_path / "curve.svg").read_text()
    line[2] = "y ~ a | site + arm"
    assert main([*line, "--write-predictions", "out.parquet"]) == 0
    expected = smf.ols("y ~ a + C(site) + arm", data).fit().predict(new)
    np.testing.assert_allclose(pd.read_parquet("out.parquet").prediction, expected)
    assert main([*line, "--write-predictions", "new.csv"]) == 2
    new.assign(site=[3, 77]).to_csv("new.csv", index=False)
    assert main(line) == 2
    assert "'site' has the level 77 in row 3" in capsys.readouterr().err
    new.assign(a=[None, 1.5]).to_csv("new.csv", index=False)
    assert main([*line, "--missing", "drop", "--write-predictions", "out.csv"]) == 0
    assert "1 of the rows have a missing value" in capsys.readouterr().err
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, [np.nan, expected[1]])


def test_fit_labels_the_levels_of_a_factor(data, tmp_path):
    labels = ["--label", "times", "Visits", "--label", "a", "Dose"]
    assert main(["fit", "data.csv", "y ~ a + C(times)", *labels, *CHI2, "-o", "t.txt"]) == 0
    rows = [line[:12].strip() for line in (tmp_path / "t.txt").read_text("utf-8").splitlines()]
    assert rows[2:10:2] == ["Intercept", "Dose", "Visits: 2", "Visits: 3"]

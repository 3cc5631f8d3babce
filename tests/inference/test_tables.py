"""Fits side by side, and labels that stay text in every format."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import elinfer

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["y", "x", "z"]).assign(g=list("abc") * 20)
FITS = [elinfer.lm(f"y ~ {terms}", DATA, calibration="f") for terms in ("x", "x + g")]
AWKWARD = "<b>R&D</b> | $5_{a}$ 10% *#* \\input{x}\n[a](b)"


def test_tidy_holds_what_the_fit_gives():
    for fit in (FITS[1], elinfer.mean(DATA[["x", "z"]].to_numpy(), calibration="f")):
        expected = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int(0.1)])
        assert_allclose(fit.tidy(0.1), expected)
        assert list(fit.tidy().index) == fit.names


def test_rows_are_matched_by_name():
    lines = str(elinfer.table(FITS, params=["g", "x"], show="std_err", digits=4)).splitlines()
    assert lines[2].split() == ["g[T.b]", f"{FITS[1].params['g[T.b]']:.4f}"]
    assert len(lines[2]) == len(lines[0])
    assert lines[7].split() == [f"({fit.bse['x']:.4f})" for fit in FITS]


def test_small_estimates_keep_their_digits_and_stars_follow_the_pvalue():
    fit = elinfer.lm("y ~ I(1e5 * x) + I(y + z)", DATA, calibration="f")
    rows = str(elinfer.table(fit, stars=True)).splitlines()
    assert float(rows[4].split()[-1]) == pytest.approx(fit.params.iloc[1], abs=fit.bse.iloc[1] / 10)
    assert rows[6].endswith("***") and fit.pvalues.iloc[2] < 0.001


def test_labels_stay_text():
    table = elinfer.table({AWKWARD: FITS[0]}, labels={"x": AWKWARD})
    page = ElementTree.fromstring(f"<div>{table.to_html()}</div>")
    cells = ["".join(cell.itertext()) for cell in page.iter("th")]
    assert cells.count(AWKWARD.replace("\n", "\\n")) == 2
    bare = re.sub(r"\\.", "", table.to_markdown())
    assert {line.count("|") for line in bare.splitlines()[:-2]} == {3}
    assert not set(bare) & set("<$*_[")
    assert (
        r"\textless{}b\textgreater{}R\&D\textless{}/b\textgreater{} \textbar{} \$5\_\{a\}\$ 10\% "
        r"{*}\#{*} \textbackslash{}input\{x\}\textbackslash{}n{[}a](b) & "
    ) in table.to_latex()
    fit = elinfer.mean(DATA[["x", "z"]].rename(columns={"x": r"$\bad{$"}), calibration="f")
    fit.plot_coefficients(ax=(ax := Figure().add_subplot())).figure.draw_without_rendering()
    assert ax.get_yticklabels()[0].get_text() == r"\$\bad{\$"


def test_the_suffix_chooses_the_format(tmp_path):
    table = elinfer.table(FITS)
    table.save(tmp_path / "a.TEX")
    assert (tmp_path / "a.TEX").read_text("utf-8") == table.to_latex() + "\n"
    with pytest.raises(elinfer.InputError, match="must end in"):
        table.save(tmp_path / "a.doc")
    with pytest.raises(elinfer.InputError, match="no fit has the parameter 'q'"):
        elinfer.table(FITS, params="q")


def test_labels_reach_interactions():
    rows = DATA.assign(after=np.where(DATA.z > 0, "yes", "no"), h=np.where(DATA.x > 0, "u", "v"))
    fit = elinfer.lm("y ~ after * h + x:C(g)", rows, calibration="f")

    def titles(**labels):
        lines = str(elinfer.table(fit, labels=labels, show=[])).splitlines()[2:]
        return dict(zip(fit.names, (line.split("  ")[0] for line in lines), strict=False))

    found = titles(after="After", g="Group", x="Dose")
    assert found["after[T.yes]:h[T.v]"] == "After: yes × h: v"
    assert found["x:C(g)[b]"] == "Dose × Group: b" and found["h[T.v]"] == "h[T.v]"
    found = titles(**{"h:after": "Effect", "after": "After", "x:C(g)": "Slope"})
    assert found["after[T.yes]:h[T.v]"] == "Effect" and found["after[T.yes]"] == "After: yes"
    assert found["x:C(g)[c]"] == "Slope: c"


def test_fits_stand_in_rows_beside_their_arms():
    change = elinfer.two_sample(DATA.x, DATA.z)
    fits = {"both": FITS[0], "means": (change.means, change), "counts": ({"y": "5/30"}, change)}
    table = elinfer.table(fits, layout="rows", show=["interval", "pvalue"])
    header, _, *rows = (
        [x.strip() for x in y.split("|")[1:-1]] for y in table.to_markdown().split("\n")
    )
    assert header == ["", "x", "y", "estimate", "95% interval", "p-value", "rows"]
    assert [row[0] for row in rows] == ["both: Intercept", "both: x", "means", "counts"]
    assert rows[2][1:3] == [f"{DATA.x.mean():.3f}", f"{DATA.z.mean():.3f}"]
    one = change.tidy().iloc[0]
    ends = rf"\[{one.lower:.3f}, {one.upper:.3f}\]"
    assert rows[3][1:] == ["", "5/30", f"{one.estimate:.3f}", ends, f"{one.pvalue:.4f}", "120"]
    assert table.to_latex().count("hline") == 3
    with pytest.raises(elinfer.InputError, match="layout takes"):
        elinfer.table(FITS, layout="row")


def test_a_domain_shows_its_own_rows():
    fit = elinfer.survey_design(DATA.assign(w=2), "w").mean("y", by=["few"] * 7 + ["many"] * 53)
    rows = foot(elinfer.table({"y": fit, "lm": FITS[0]}, layout="rows", show=[]))
    assert [rows[key][-1] for key in ("y: few", "y: many", "lm: x")] == ["7", "53", "60"]
    assert foot(elinfer.table({"y": fit}, layout="rows", footer={"rows": 9}))["y: few"][-1] == "9"


def test_a_path_in_place_of_a_table_says_to_read_it():
    with pytest.raises(TypeError, match="read a file first"):
        elinfer.lm("y ~ x", "data.dta")


def foot(table):
    rows = (line.strip("| ").split("|") for line in table.to_markdown().splitlines())
    return {label.strip(): [cell.strip() for cell in cells] for label, *cells in rows}


@pytest.mark.parametrize("terms", ["x + g", "x | g"])
def test_r2_and_the_mean_are_those_of_weighted_least_squares(terms):
    import statsmodels.formula.api as smf

    data = DATA.assign(w=1 + np.arange(60) % 4, k=1 + np.arange(60) % 3)
    fit = elinfer.lm(f"y ~ {terms}", data, weights="w", freq_weights="k")
    theirs = smf.wls("y ~ x + g", data, weights=data.w * data.k).fit()
    assert fit.rsquared == pytest.approx(theirs.rsquared)
    rows = foot(elinfer.table(fit, show=[], statistics=["r2", "mean"], digits=6))
    assert rows["R²"] == [f"{theirs.rsquared:.6f}"]
    assert rows["mean of outcome"] == [f"{np.average(data.y, weights=data.w * data.k):.6f}"]


def test_only_least_squares_has_an_r2():
    others = elinfer.quantile_regression("y ~ x", DATA), elinfer.iv("y ~ x", DATA, "I(x + z)")
    table = elinfer.table([*others, elinfer.mean(DATA.y), FITS[0]], show=[], statistics="r2")
    assert foot(table)["R²"] == ["", "", "", f"{DATA.x.corr(DATA.y) ** 2:.3f}"]
    assert "R$^2$" in table.to_latex()


def test_a_footer_of_your_own():
    footer = {"Controls": ["no", "yes"], "Sample": "all", "F": {"(1)": np.nan, "(2)": 1.23456}}
    rows = foot(elinfer.table(FITS, show=[], footer=footer))
    assert [rows[key] for key in footer] == [["no", "yes"], ["all", "all"], ["", "1.235"]]
    rows = foot(elinfer.table(FITS, layout="rows", params="x", show=[], footer=footer))
    assert rows["(2)"][1:] == ["60", "yes", "all", "1.235"]
    for wrong, words in [({"a": [1]}, "each of 2 fits"), ({"a": {"(3)": 1}}, "no fit is headed")]:
        with pytest.raises(elinfer.InputError, match=words):
            elinfer.table(FITS, footer=wrong)


@pytest.mark.parametrize("layout", ["columns", "rows"])
def test_a_fit_s_estimator_is_shown(layout):
    named = replace(FITS[0], _description=FITS[0]._description.plus({"estimator": "jackknife"}))
    text = elinfer.table([FITS[0], named], layout=layout, params="x", show=[]).to_text()
    assert text.count("estimator") == text.count("jackknife") == 1

"""A code of 999 in a regressor, against separate fits with and without its row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer

_rng = np.random.default_rng(0)
_x = _rng.normal(size=50)
_life, _seen = _rng.exponential(np.exp(-1.5 * _x)), _rng.exponential(4, 50)
CLEAN = pd.DataFrame({"x": _x, "time": np.minimum(_life, _seen), "died": _life <= _seen})
CLEAN = CLEAN.assign(family=np.arange(50) // 2, site=np.arange(50) % 7, n=1 + np.arange(50) % 3)
CODED = CLEAN.assign(x=np.append(999, _x[1:]))
MODELS = {
    "cox": lambda data, **o: elinfer.cox("time ~ x", data, "died", **o),
    "aft": lambda data, **o: elinfer.aft("log(time) ~ x", data, "died", **o),
}


@pytest.fixture(scope="module", params=MODELS)
def fits(request):
    """The default fit, that of all rows alone, and that of the other rows."""
    model = MODELS[request.param]
    return model(CODED), model(CODED, calibration="influence"), model(CODED[1:])


def test_the_accepted_set_joins_those_with_and_without_the_row(fits):
    fit, whole, others = fits
    assert_allclose([fit.params, fit.bse], [whole.params, whole.bse])
    assert_allclose(fit.conf_set("x"), sorted(whole.conf_set("x") + others.conf_set("x")))
    assert fit.pvalues["x"] == pytest.approx(max(whole.pvalues["x"], others.pvalues["x"]))


def test_tests_agree_with_the_set(fits):
    fit, _, others = fits
    cuts = np.ravel(fit.conf_set("x"))
    assert_allclose([fit.test({"x": cut}).pvalue for cut in cuts], 0.05, rtol=1e-3)
    test = fit.test({"x": others.params["x"]})
    assert test.pvalue == pytest.approx(1) and "without the far rows" in str(test)
    between = {"x": cuts[1:3].mean()}
    assert fit.test(between).pvalue < 0.05
    for side, end in {"greater": cuts[0], "less": cuts[-1]}.items():
        assert fit.test(between, alternative=side).pvalue > 0.95
        assert fit.test({"x": end}, alternative=side).pvalue == pytest.approx(0.025, rel=1e-3)


def test_the_note_names_the_row_and_says_what_was_done(fits):
    fit, whole, others = fits
    assert "with 'x' at 999" in str(fit) and "also accept" in str(fit)
    assert "with 'x' at 999" in str(whole) and "too short" in str(whole)
    assert "far from" not in str(others) and others.calibration == "influence"


def test_ratios_and_predictions_allow_for_the_row():
    fit, others = MODELS["cox"](CODED), MODELS["cox"](CODED[1:])
    assert_allclose(fit.hazard_ratios().conf_set("x"), np.exp(fit.conf_set("x")))
    new = pd.DataFrame({"x": [2.0]})
    lower = [each.predict_survival(new, 0.5).conf_int().iloc[0, 0] for each in (fit, others)]
    assert lower[0] == pytest.approx(lower[1])


def test_a_region_holds_both_estimates():
    fit, others = MODELS["aft"](CODED), MODELS["aft"](CODED[1:])
    assert fit.params in fit.conf_region() and others.params in fit.conf_region()


def test_a_boundary_goes_around_both_regions():
    data = CODED.assign(died=CODED.died & (CODED.index > 0))  # Censored, the row bounds both.
    fits = MODELS["aft"](data), MODELS["aft"](data, calibration="influence")
    region, *pieces = (each.conf_region(n_points=24) for each in (*fits, MODELS["aft"](data[1:])))
    points = np.vstack([piece.boundary for piece in pieces])
    assert region.is_bounded and region.boundary.shape == (24, 2)
    for extreme in (np.min, np.max):
        assert_allclose(extreme(region.boundary, axis=0), extreme(points, axis=0), atol=0.01)


@pytest.mark.parametrize(
    "options", [{"clusters": "family"}, {"clusters": ["family", "site"]}, {"freq_weights": "n"}]
)
def test_the_other_rows_keep_their_design(options):
    fit, others = (MODELS["aft"](data, **options) for data in (CODED, CODED[1:]))
    assert_allclose(fit.conf_set("x")[0], others.conf_set("x")[0])


def test_under_a_survey_the_other_rows_are_a_domain():
    design, holed = elinfer.survey_design(CLEAN, "n"), CODED.replace({"x": {999: np.nan}})
    fit, others = (MODELS["aft"](data, design=design, missing="drop") for data in (CODED, holed))
    part = fit._others
    assert_allclose([part.params, part.bse], [others.params, others.bse])
    assert fit.test(others.params).pvalue == pytest.approx(1)


def test_a_note_says_if_the_other_rows_have_no_fit():
    ordered = {"x": [-999, *range(9)], "time": [4.5, *range(1, 10)], "died": [1] * 10}
    assert "The other rows alone give no fit" in str(MODELS["cox"](pd.DataFrame(ordered)))

"""What a fit says of its instruments and controls."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import elinfer

_z, _a, _u, _v = np.random.default_rng(0).normal(size=(4, 120))
DATA = pd.DataFrame({"z": _z, "a": _a, "x": _z + _v, "y": _z + _u, "judge": np.arange(120) % 20})


def test_two_stage_least_squares_has_the_effective_f():
    first = smf.ols("x ~ C(judge) + z", DATA).fit(cov_type="HC0")
    spread, slopes = np.cov(first.model.exog[:, 1:].T), first.params.iloc[1:]
    effective = slopes @ spread @ slopes / np.trace(first.cov_HC0[1:, 1:] @ spread)
    fit = elinfer.iv("y ~ x", DATA, "C(judge) + z", estimator="2sls")
    assert_allclose(fit.first_stage().loc["x"], [effective, first.rsquared])
    assert "instruments are weak" in str(fit.summary())


def test_an_instrument_that_endogenous_regressors_span_is_listed():
    fit = elinfer.iv("y ~ x + rest", DATA.assign(rest=_a - DATA.x), "z + a")
    assert fit._facts()["excluded instruments"] == "z, a"


def test_the_response_is_no_instrument():
    with pytest.raises(elinfer.InputError, match="'y' cannot be its own instrument"):
        elinfer.iv("y ~ x", DATA, "y + z")


def test_no_controls_and_the_name_of_a_pipeline():
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    assert elinfer.lm("y ~ x", DATA, controls=[]).params.equals(elinfer.lm("y ~ x", DATA).params)
    fit = elinfer.lm("y ~ x", DATA, controls="a", learner=make_pipeline(Ridge()))
    assert fit._facts()["learner"] == "Ridge"

"""Numbers that differ only by how they were stored count as equal."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer.data.precision import tie_tolerance, tied

#: How a column reaches its reader: in its own type, widened, or through a text file.
STORED = {
    "single": lambda x: x.astype("float32"),
    "widened": lambda x: x.astype("float32").astype(float),
    "shortest text": lambda x: x.astype("float32").astype(str).astype(float),
    "9 digits": lambda x: x.astype("float32").map("{:.9g}".format).astype(float),
    "7 digits": lambda x: x.map("{:.7g}".format).astype(float),
    "6 decimals": lambda x: x.round(6),
}


def workers():
    rng = np.random.default_rng(0)
    worker, wave = np.divmod(np.arange(480), 6)
    data = pd.DataFrame({"worker": worker, "wave": wave, "x": rng.normal(size=480)})
    data["tenure"] = rng.uniform(1, 30, 80)[worker] + 1.37 * wave
    data["a"], data["b"], data["c"] = rng.dirichlet([4, 5, 6], 480).T
    return data.assign(y=rng.exponential(size=480), event=rng.random(480) < 0.7)


@pytest.mark.parametrize("stored", STORED)
def test_rounding_hides_no_collinear_or_absorbed_term(stored):
    data = workers()
    data = data.assign(**{name: STORED[stored](data[name]) for name in ("tenure", "a", "b", "c")})
    for term in "tenure", "center(tenure)", "I(tenure / 12)":
        with pytest.raises(elinfer.InputError, match=r"absorb the regressor '.*tenure"):
            elinfer.lm(f"y ~ x + {term} | worker + wave", data)
    assert "dropped: 'tenure'" in str(elinfer.iv("y ~ x | worker + wave", data, "tenure + a"))
    with pytest.raises(elinfer.InputError, match="absorb the regressor 'tenure'"):
        elinfer.glm("y ~ tenure | worker + wave", data, "poisson")
    formula = "y ~ x + a + b + c"
    for fit in [
        lambda: elinfer.lm(formula, data),
        lambda: elinfer.lm(formula, data, weights="tenure"),
        lambda: elinfer.lm(formula, dd.from_pandas(data, npartitions=2)),
        lambda: elinfer.lm(data.y, data.assign(Intercept=1)[["Intercept", *"xabc"]]),
        lambda: elinfer.glm(formula, data, "poisson"),
        lambda: elinfer.quantile_regression(formula, data),
        lambda: elinfer.cox(formula, data, "event"),
    ]:
        with pytest.raises(elinfer.InputError, match="'Intercept', 'a', 'b', 'c' are collinear"):
            fit()


def test_an_absorbed_column_has_no_marginal_effect_in_single_precision_either():
    data = workers().astype({"tenure": "float32"})
    both = [elinfer.lm("y ~ x + x:tenure | worker + wave", each) for each in (data, workers())]
    assert both[0].marginal_effects().names == both[1].marginal_effects().names == ["x"]


def test_what_the_data_do_resolve_is_kept():
    data = workers()
    data["year"] = np.float32(1990) + data.tenure.astype("float32")
    data["stamp"], data["near"] = 1.7e9 + data.x, data.a + 1e-8 * data.x
    data["price"] = (1e6 + data.x).round(2)
    data["half"] = np.round(2 * data.x).astype("float32") / 2
    slope = np.polyfit(data.x, data.y, 1)[0]
    cubic = np.polyfit(data.year.astype(float) - 2000, data.y, 3)[0]
    for terms, expected in {
        "stamp": slope,
        "price": slope,
        "a + near": 1e8 * np.linalg.lstsq(np.c_[np.ones(480), data.a, data.x], data.y)[0][2],
        "half + I(half >= 0.5) + year + I(year**2) + x": None,
        "year + I(year**2) + I(year**3)": cubic,
    }.items():
        found = elinfer.lm(f"y ~ {terms}", data).params.iloc[-1]
        assert expected is None or found == pytest.approx(expected, rel=0.02)


def follow_up(kind):
    """Return follow-up in whole months, and the same as a difference of ages in years."""
    rng = np.random.default_rng(1)
    months, start = rng.integers(1, 25, 300), rng.integers(240, 1000, 300)
    entry, leaving = (start / 12).astype(kind), ((start + months) / 12).astype(kind)
    data = {"exact": months / 12, "time": leaving - entry, "entry": entry, "leaving": leaving}
    return pd.DataFrame(data).assign(event=rng.random(300) < 0.6, x=rng.normal(size=300))


@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_times_that_rounding_parts_are_tied(kind):
    data, times = follow_up(kind), np.arange(1, 25) / 12
    assert data.time.nunique() > 1.5 * data.exact.nunique()
    curve, exact = (elinfer.survival(data[name], data.event) for name in ("time", "exact"))
    assert_allclose(curve.table(), exact.table(), rtol=1e-4)
    assert_allclose(curve.at(times).params, exact.at(times).params)
    cox, aft = elinfer.cox("exact ~ x", data, "event"), elinfer.aft("log(exact) ~ x", data, "event")
    for response in "time", "I(leaving - entry)":
        fit = elinfer.cox(f"{response} ~ x", data, "event")
        assert_allclose([fit.params, fit.bse], [cox.params, cox.bse])
    assert_allclose(*(each.predict_survival({"x": [0]}, times).params for each in (fit, cox)))
    assert_allclose(elinfer.aft("log(time) ~ x", data, "event").params, aft.params, atol=1e-4)


@pytest.mark.parametrize("kind", ["float64", "float32"])
@pytest.mark.parametrize("horizon", [None, 1.3, 14 / 12, 16 / 12])
@pytest.mark.parametrize("response", ["log({})", "I({})", "np.log(12 * ({}) + 1)"])
def test_a_difference_in_the_response_is_the_time(kind, horizon, response):
    data = follow_up(kind).rename(columns={"entry": "age at entry"})
    exact, fit = (
        elinfer.aft(f"{response.format(time)} ~ x", data, "event", horizon=horizon)
        for time in ("exact", "leaving - `age at entry`")
    )
    assert_allclose([fit.params, fit.bse], [exact.params, exact.bse], atol=1e-4)


def test_an_entry_is_tied_with_a_time():
    # The third row enters as the first leaves, and so is not at risk then.
    curve = elinfer.survival([0.1 + 0.2, 1, 1], [1, 1, 1], entry=[0, 0, 0.3])
    assert curve.at(0.3).params.item() == pytest.approx(0.5)


def test_times_that_truly_differ_stay_apart():
    dense = np.random.default_rng(2).uniform(1, 1.001, 50_000).astype("float32").astype(float)
    for times in 1.7e9 + np.arange(9), np.arange(1, 99) / 16, [5, 5.00001, 6, 6.00001], dense:
        times = np.array(times, dtype=float)
        assert np.array_equal(tied(times, tie_tolerance(times)), times)

"""The same data give the same answer at every entry point, whatever holds them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import elinfer

N, LEVELS = 90, ["low", "mid", "high"]
_rng = np.random.default_rng(0)
_x, _y = _rng.integers(-300, 300, size=(2, N)).tolist()
#: Decimals, text that looks like numbers, ids that floats would merge, and missing cells.
CELLS = {
    "x": [Decimal(each) / 100 for each in _x],
    "y": [None] + [each / 50 for each in _y[1:]],
    "code": ["1.1", "1.10", "01"] * (N // 3),
    "grade": np.repeat(LEVELS, N // 3).tolist(),
    "id": [2**60 + k // 3 for k in range(N - 1)] + [None],
    "yes": [each > 0 for each in _y],
    "t": [k % 2 for k in range(N)],
}
GRADES = pd.Categorical(CELLS["grade"], LEVELS, ordered=True)
PLAIN = pd.DataFrame(CELLS).assign(
    x=np.array(_x) / 100, grade=GRADES, id=np.append(np.arange(N - 1) // 3, np.nan)
)


def arrow():
    return pa.table(CELLS | {"grade": pa.array(GRADES)})


def masked():
    columns = {
        name: np.ma.masked_equal([-9 if cell is None else cell for cell in CELLS[name]], -9)
        for name in ("y", "id")
    }
    return CELLS | columns | {"grade": GRADES}


CONTAINERS = {
    "lists": lambda: CELLS | {"grade": GRADES},
    "masked arrays": masked,
    "pandas objects": lambda: pd.DataFrame(CELLS, dtype=object).assign(grade=GRADES),
    "pandas nullable": lambda: PLAIN.convert_dtypes().assign(id=pd.array(CELLS["id"], "Int64")),
    "pandas on arrow": lambda: arrow().to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": arrow,
    "polars": lambda: pl.DataFrame(CELLS).cast({"grade": pl.Enum(LEVELS), "code": pl.Categorical}),
}
DROP = {"missing": "drop"}
QUICK = DROP | {"calibration": "f"}
ENTRY_POINTS = {
    "mean": lambda d: elinfer.mean(d["y"], clusters=d["id"], **QUICK),
    "clusters of text": lambda d: elinfer.mean(d["x"], clusters=d["code"], **QUICK),
    "two_sample": lambda d: elinfer.two_sample(d["x"], d["y"], **QUICK),
    "anova": lambda d: elinfer.anova(d["y"], d["grade"], **QUICK).fit,
    "variance": lambda d: elinfer.variance(d["x"], freq_weights=d["t"], **QUICK),
    "correlation": lambda d: elinfer.correlation(d["x"], d["y"], **QUICK),
    "quantile": lambda d: elinfer.quantile(d["y"], **QUICK),
    "lm": lambda d: elinfer.lm("y ~ x + code + grade", d, clusters="id", **QUICK),
    "glm": lambda d: elinfer.glm("yes ~ x + code", d, "binomial", **QUICK),
    "iv": lambda d: elinfer.iv("y ~ x", d, "x + code", **QUICK),
    "margins": lambda d: elinfer.lm("y ~ t", d, margins={"x": 0}, **QUICK),
    "survey": lambda d: elinfer.survey_design(d, clusters="id", **DROP).mean(
        "y", by="grade", **DROP
    ),
    "shares": lambda d: elinfer.survey_design(d).mean("code"),
    "reweight": lambda d: elinfer.reweight(
        d, means={"x": 0, "code": {"1.1": 0.5, "1.10": 0.3, "01": 0.2}}
    ).mean(d["y"], by=d["grade"], **DROP),
    "effect": lambda d: elinfer.treatment_effect(d, "y", "t", ["x", "code"], clusters="id", **DROP),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_entry_point_reads_every_container_alike(container):
    for name, fit_of in ENTRY_POINTS.items():
        fit, expected = fit_of(CONTAINERS[container]()), fit_of(PLAIN)
        assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], err_msg=name)
        assert fit.n_dropped == expected.n_dropped, name
        assert fit.names == expected.names or len(fit.names) == 1, name
    assert elinfer.solve(CONTAINERS[container]()["x"]).statistic == pytest.approx(
        elinfer.solve(PLAIN.x).statistic
    )


def test_categories_keep_their_order():
    assert ENTRY_POINTS["anova"](PLAIN).names == ENTRY_POINTS["survey"](PLAIN).names == LEVELS


def test_g_sees_masked_cells_as_missing():
    x = np.ma.masked_equal([[1, 2], [3, -9], [5, 4], [6, 9]], -9)
    fit = elinfer.moments(lambda x, t: np.column_stack([x[:, 1] - t[0]]), x, [0], **DROP)
    assert (fit.params[0], fit.n_dropped) == (pytest.approx(5), 1)


@pytest.mark.parametrize("kind", [pd.DataFrame, dict])
def test_a_later_edit_changes_no_result(kind):
    data = kind({name: np.random.default_rng(k).uniform(1, 2, 40) for k, name in enumerate("xyw")})

    def results():
        design = elinfer.reweight(data, means={"x": 1.5}, design_weights=data["w"])
        own = elinfer.moments(lambda d, t: d["y"] - t[0], data, [0], **QUICK)
        line = elinfer.lm("y ~ x", data, design=design)
        return lambda: [fit.conf_int() for fit in (design.mean("y"), own, line)]

    expected, later = results()(), results()
    for column in data.values() if kind is dict else [data.iloc]:
        column[:9] = 7.0
    assert_allclose(np.vstack(later()), np.vstack(expected))

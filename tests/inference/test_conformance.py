"""Every model, under every design, keeps a true hypothesis that few rows speak of.

In each data set the plain likelihood ratio, or the usual robust error, rejects it outright.
"""

from functools import cache, partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer

N = 120


@cache
def table(kind):
    """Return rows in which x has the effect `TRUTH[kind]` on y, the count k and the hazard."""
    rng, row = np.random.default_rng(4), np.arange(N)
    z, error, x = rng.normal(size=(3, N))
    time, k = rng.exponential(size=N), rng.poisson(4, N)
    if kind == "rare events":
        x, y = 1.0 * (row % 11 == 3), 1.0 * (row % 11 == 7) * (20 + row % 5)
    elif kind == "a tiny group":
        x, y = 1.0 * np.isin(row, (17, 83)), error
        y[x == 1], k[x == 1], time[x == 1], z[x == 1] = (1.2, 1.6), (6, 7), (2.0, 3.0), 0.0
    else:
        y, k, time = 0.5 * x + error, rng.poisson(4 * np.exp(0.5 * x)), time * np.exp(-0.5 * x)
        x[50] = 9999
    return pd.DataFrame({
        "y": y, "x": x, "z": z, "k": k, "time": time, "event": row % 7 != 0, "f": row % 4,
        "psu": row // 4, "wave": row % 10, "stratum": row // 40, "w": 1 + row % 3 / 2,
        "count": 1 + (row % 9 == 0),
    })  # fmt: skip


TRUTH = {"rare events": 0.0, "a tiny group": 0.0, "a far row": 0.5}
ALL, GROUPS, SLOPES = tuple(TRUTH), tuple(TRUTH)[:2], tuple(TRUTH)[1:]


class Fours(elinfer.Pooling):
    count = N // 4

    def pool(self, values):
        return values.reshape(*values.shape[:-1], -1, 4).mean(axis=-1)

    def spread(self, weights):
        return np.repeat(weights, 4, axis=-1) / 4


def survey(**options):
    return lambda d: {"design": elinfer.survey_design(d, "w", **options)}


DESIGNS = {
    "independent": lambda d: {},
    "frequencies": lambda d: {"freq_weights": d["count"]},
    "clusters": lambda d: {"clusters": d.psu},
    "blocks": lambda d: {"blocks": 3},
    "your own": lambda d: {"design": Fours()},
    "weights": survey(),
    "stages": survey(clusters="psu", strata="stratum"),
    "replicates": survey(clusters="psu", replicates="jackknife"),
    "two-way": lambda d: {"clusters": ["psu", "wave"]},
    "chunks": lambda d: {},
}
POOLED, SURVEYS = list(DESIGNS)[:5], ["weights", "stages", "replicates"]
ROWS, TABLES = POOLED + SURVEYS, [*POOLED, *SURVEYS, "two-way"]


def two_sample(d, **options):
    parts = [d[d.x == k] for k in (1, 0)]
    options = {key: tuple(own[part.index] for part in parts) for key, own in options.items()}
    return elinfer.two_sample(*(part.y for part in parts), **options)


def normal_equations(d, **options):
    def g(rows, b):
        x = np.column_stack([np.ones(len(rows)), rows["x"]])
        return x * (np.asarray(rows["y"]) - x @ np.asarray(b))[:, None]

    return elinfer.moments(g, d, start={"Intercept": 0.0, "x": 0.0}, **options)


def levels(family, d, **options):
    """The tiny group is all at the middle level, or is a level of its own with like values."""
    if family == "ordinal":
        return elinfer.glm("I(1 * (y > 0.3) + (y > 1.7)) ~ x", d, family, **options)
    data = d.assign(
        x=d.y - 0.4 * d.x, level=np.where(d.x == 1, "rare", np.where(d.f > 1, "a", "b"))
    )
    return elinfer.glm("level ~ x", data, family, **options).transform(lambda b: b["x[rare]"])


def incidence(d, **options):
    cause = d.event * np.where(d.index % 5 == 3, 1, 2)
    return elinfer.incidence(d.time, cause, groups=d.x, **options).at(0.7).difference()


def effect(d, design=None, **options):
    return elinfer.treatment_effect(d, "y", "x", [], **options)


#: Each model's call, its data, its designs, and its parameter's value where x has no effect.
MODELS = {
    "lm": (lambda d, **o: elinfer.lm("y ~ x + z", d, **o), ALL, list(DESIGNS), 0),
    "dummies": (lambda d, **o: elinfer.lm("y ~ x + z + C(f)", d, **o), ALL, TABLES, 0),
    "absorbed": (lambda d, **o: elinfer.lm("y ~ x + z | f", d, **o), ALL, TABLES, 0),
    "poisson": (lambda d, **o: elinfer.glm("k ~ x", d, "poisson", **o), SLOPES, list(DESIGNS), 0),
    "absorbed poisson": (
        lambda d, **o: elinfer.glm("k ~ x | f", d, "poisson", **o), SLOPES, TABLES, 0,
    ),
    "ordinal": (partial(levels, "ordinal"), SLOPES[:1], TABLES, 0),
    "multinomial": (partial(levels, "multinomial"), SLOPES[:1], TABLES, 0),
    "incidence": (incidence, GROUPS[:1], ROWS[2:], 0),
    "iv": (lambda d, **o: elinfer.iv("y ~ x", d, "I(x + 0.01 * z)", **o), ALL, TABLES, 0),
    "marginal effect": (
        lambda d, **o: elinfer.lm("y ~ x + x:z", d, **o).marginal_effects("x"), ALL[:1], TABLES, 0,
    ),
    "moments": (normal_equations, SLOPES, TABLES, 0),
    "two samples": (two_sample, GROUPS, POOLED[:3], 0),
    "auc": (lambda d, **o: elinfer.auc(d.y, positive=d.x == 1, **o), GROUPS, ROWS, 0.5),
    "correlation": (lambda d, **o: elinfer.correlation(d.y, d.x, **o), GROUPS, ROWS, 0),
    "spearman": (lambda d, **o: elinfer.spearman(d.y, d.x, **o), GROUPS, ROWS, 0),
    "cox": (lambda d, **o: elinfer.cox("time ~ x", d, "event", **o), SLOPES, ROWS, 0),
    "aft": (lambda d, **o: elinfer.aft("log(time) ~ x", d, "event", **o), SLOPES[:1], ROWS, 0),
    "domains": (
        lambda d, design: design.mean("y", by="x").transform(np.diff), GROUPS, SURVEYS, 0,
    ),
    "treatment": (effect, GROUPS, ["independent", "clusters"], 0),
}  # fmt: skip


def fitted(model, kind, design):
    data = table(kind)
    rows = dd.from_pandas(data, npartitions=2) if design == "chunks" else data
    fit = MODELS[model][0](rows, **DESIGNS[design](data))
    return fit, "x" if "x" in fit.names else 0


CASES = [
    (m, kind, d) for m, (_, kinds, designs, _) in MODELS.items() for kind in kinds for d in designs
]


@pytest.mark.parametrize(("model", "kind", "design"), CASES)
def test_the_truth_is_accepted(model, kind, design):
    fit, name = fitted(model, kind, design)
    assert fit.calibration == "influence"
    assert fit.test({name: TRUTH[kind] + MODELS[model][3]}).pvalue > 0.05


@pytest.mark.parametrize("design", TABLES)
@pytest.mark.parametrize("kind", GROUPS)
def test_dummies_and_absorbed_effects_agree(kind, design):
    ends = [
        fitted(model, kind, design)[0].conf_int(params="x") for model in ("dummies", "absorbed")
    ]
    assert_allclose(*ends, atol=0.1 * np.ptp(ends[0].to_numpy()))


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(("design", "same"), [("chunks", "independent"), ("your own", "clusters")])
def test_the_same_units_give_the_same_test(kind, design, same):
    tests = [fitted("lm", kind, each)[0].test({"x": TRUTH[kind] + 0.1}) for each in (design, same)]
    assert tests[0].pvalue == pytest.approx(tests[1].pvalue, rel=1e-4)

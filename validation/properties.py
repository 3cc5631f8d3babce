"""What holds for every model and design, on random data with ties and outliers.

A case is made from its number alone.
"""

import warnings
from itertools import pairwise

import numpy as np
import pandas as pd

import elinfer


def column(rng, n):
    """Return values that are normal, skewed or heavy-tailed, and may be tied or have an outlier."""
    laws = rng.normal(size=n), rng.normal(size=n), rng.lognormal(size=n) - 1, rng.standard_t(3, n)
    values = laws[rng.integers(4)]
    if rng.random() < 0.25:
        values = values.round(rng.integers(2))
    if rng.random() < 0.15:
        values[rng.integers(n)] = rng.choice([-10, 10, 30, 999])
    return values


def table(rng):
    n = round(10 * 20 ** rng.random())
    z, z2, v, u, e = (column(rng, n) for _ in range(5))
    x = rng.choice([0.3, 1, 1]) * z + e
    index, g = np.clip(0.5 * x, -2, 2), rng.permutation(n) < n * rng.uniform(0.25, 0.6)
    y = (rng.choice([0, 1]) * x + g + u) * rng.choice([1, 1, 1e-3, 1e4])
    time = rng.exponential(np.exp(-index))
    psu = np.sort(np.arange(n) % rng.integers(4, n // 2 + 1))
    return pd.DataFrame({
        "y": y, "x": x, "z": z, "z2": z2, "v": v, "g": 1 * g, "f": rng.permutation(n) % 3,
        "b": 1 * (index + rng.logistic(rng.choice([0, -2]), size=n) > 0),
        "k": rng.poisson(np.exp(index + 0.5)), "size": np.abs(y) + np.abs(y).mean() / 10,
        "time": np.ceil(4 * time) / 4 if rng.random() < 0.4 else time,
        "event": rng.random(n) < rng.uniform(0.5, 1), "psu": psu, "stratum": psu % 2,
        "w": rng.lognormal(2, 0.6, n), "count": rng.integers(1, 5, n),
    })  # fmt: skip


def samples(function, name):
    """Call a function of two samples, whose frequencies and clusters come in pairs."""

    def fit(d, **options):
        parts = [d[d.g == k] for k in (0, 1)]
        for key in {"freq_weights", "clusters"} & set(options):
            options[key] = tuple(options[key][part.index] for part in parts)
        return function(*(part[name] for part in parts), **options)

    return fit


def curves(d, **options):
    return elinfer.survival(d.time, d.event, d.g, **options)


def effect(outcome, **own):
    return lambda d, **o: elinfer.treatment_effect(d, outcome, "g", ["v"], **own, **o)


MODELS = {
    "mean": lambda d, **o: elinfer.mean(d.y, **o),
    "means": lambda d, **o: elinfer.mean(d[["y", "x", "b"]], **o),
    "proportion": lambda d, **o: elinfer.mean(d.b, **o),
    "ratio": lambda d, **o: elinfer.mean(d[["y", "x"]], **o).transform(
        lambda m: m[0] / m[1], null=0
    ),
    "two samples": samples(elinfer.two_sample, "y"),
    "two proportions": samples(elinfer.two_sample, "b"),
    "anova": lambda d, **o: elinfer.anova(d.y, d.f, **o).fit,
    "lm": lambda d, **o: elinfer.lm("y ~ x", d, **o),
    "larger lm": lambda d, **o: elinfer.lm("y ~ x + v + g", d, **o),
    "reciprocal": lambda d, **o: elinfer.lm("y ~ g", d, **o).transform(
        lambda b: 1 / b["g"], null=0
    ),
    "logit": lambda d, **o: elinfer.glm("b ~ x", d, "binomial", **o),
    "poisson": lambda d, **o: elinfer.glm("k ~ x + g", d, "poisson", **o),
    "gamma": lambda d, **o: elinfer.glm("size ~ v", d, "gamma", link="log", **o),
    "iv": lambda d, **o: elinfer.iv("y ~ x", d, "z", **o),
    "over-identified iv": lambda d, **o: elinfer.iv("y ~ x", d, "z + z2", **o),
    "absorbed": lambda d, **o: elinfer.lm("y ~ x + g | f", d, **o),
    "absorbed poisson": lambda d, **o: elinfer.glm("k ~ x | f", d, "poisson", **o),
    "quantiles": lambda d, **o: elinfer.quantile(d.y, [0.1, 0.5, 0.75], **o),
    "log median": lambda d, **o: elinfer.quantile(d["size"], **o).transform(np.log, null=0),
    "quantile difference": samples(elinfer.quantile_difference, "y"),
    "quantile regression": lambda d, **o: elinfer.quantile_regression("y ~ x + g", d, **o),
    "variance": lambda d, **o: elinfer.variance(d.y, **o),
    "skewness": lambda d, **o: elinfer.skewness(d.y, **o),
    "correlation": lambda d, **o: elinfer.correlation(d.x, d.y, **o),
    "gini": lambda d, **o: elinfer.gini(d["size"], **o),
    "auc": lambda d, **o: elinfer.auc(d.y, positive=d.g == 1, **o),
    "trimmed mean": lambda d, **o: elinfer.trimmed_mean(d.y, **o),
    "spearman": lambda d, **o: elinfer.spearman(d.x, d.y, **o),
    "survival": lambda d, **o: curves(d, **o).at(d.time.quantile(0.4)),
    "survival difference": lambda d, **o: curves(d, **o).at(d.time.median()).difference(),
    "restricted mean": lambda d, **o: curves(d, **o).restricted_mean(d.time.median()),
    "median survival": lambda d, **o: curves(d, **o).quantile(),
    "cox": lambda d, **o: elinfer.cox("time ~ x + g", d, "event", **o),
    "effect": effect("y"),
    "effect on the treated": effect("b", estimand="att"),
}


def design(rng, model, d):
    """Return the options for a way of sampling that the model takes."""
    survey = {"design_weights": "w"}
    if rng.random() < 0.6:
        survey |= {"clusters": "psu", "strata": "stratum"}
    kinds = {"independent": {}, "clusters": {"clusters": d.psu}}
    if model.startswith("effect"):
        kinds["survey"] = survey
    else:
        kinds["frequencies"] = {"freq_weights": d["count"]}
    if not model.startswith(("effect", "two", "quantile difference", "anova")):
        kinds["blocks"] = {"blocks": [2, "auto"][rng.integers(2)]}
        kinds["survey"] = {"design": elinfer.survey_design(d, **survey)}
    return kinds[rng.choice(["independent", *kinds])]


def draw(case):
    """Return a case's model, data, options and level."""
    rng, model = np.random.default_rng(case), list(MODELS)[case % len(MODELS)]
    data = table(rng)
    options = design(rng, model, data)
    if rng.random() < 0.15:
        options["divergence"] = str(rng.choice(["et", "chi2", "hellinger"]))
    return model, data, options, rng.choice([0.05, 0.05, 0.05, 0.1, 0.01])


def probes(pieces, estimate, error):
    """Yield values well inside the pieces or well outside them, and which it is."""
    centre = np.nan_to_num(estimate, posinf=1)
    for k, (low, high) in enumerate(pairwise([-np.inf, *np.ravel(pieces), np.inf])):
        sizes = np.abs([low - centre, high - centre, error, centre * 1e-3])
        scale = np.max(sizes[np.isfinite(sizes)], initial=1e-6)
        if np.isfinite([low, high]).all():
            values = low + (high - low) * np.array([0.03, 0.4, 0.97])
        elif np.isfinite(low) or np.isfinite(high):
            end, side = (low, 1) if np.isfinite(low) else (high, -1)
            values = end + side * scale * np.array([0.03, 0.5, 3])
        else:
            values = centre + scale * np.array([-3, 3] if low < high else [])
        yield from ((value, k % 2 == 1) for value in values)


def check(fit, place, alpha):
    name, estimate = fit.names[place], np.asarray(fit.params)[place]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", elinfer.ElinferWarning)
        pieces = fit.conf_set(place, alpha)
    is_left_open = any("left open" in str(each.message) for each in said)
    if np.isnan(pieces).any():
        assert np.isnan(np.asarray(fit.pvalues)[place]), "a p-value without an interval"
        assert "NaN" in str(fit.summary()), "no note on a missing interval"
        return
    slack = 1e-9 * abs(estimate) if np.isfinite(estimate) else 0
    assert any(low - slack <= estimate <= high + slack for low, high in pieces), (
        f"the estimate {estimate} is outside {pieces}"
    )
    for value, is_inside in probes(pieces, estimate, np.asarray(fit.bse)[place]):
        test = fit.test({name: value})
        found = f"{name} = {value} has {test.pvalue} beside {pieces}"
        if is_inside:  # Past the place where a search broke off, so may a test's.
            is_unknown = is_left_open and np.isnan(test.pvalue)
            assert test.pvalue > alpha or is_unknown, f"not accepted: {found}"
        else:  # A search that finds no weights says so, and gives NaN.
            assert not test.pvalue > alpha, f"not rejected: {found}"
    listed, tested = np.asarray(fit.pvalues)[place], fit.test({name: fit._nulls[place]}).pvalue
    if not (np.isnan(tested) and not listed >= 0.05):
        assert abs(listed - tested) <= max(1e-3 * tested, 1e-6), "pvalues differs from test"
    fit.summary()


def check_case(case):
    """Check one parameter of a case. Return the reason if its data are refused, and else None."""
    model, data, options, alpha = draw(case)
    try:
        fit = MODELS[model](data, **options)
    except elinfer.InputError as refusal:
        return f"{model}: {refusal}"
    check(fit, case // len(MODELS) % len(fit.names), alpha)
    return None

"""Coverage of worst cases in real populations, and of bounds on a confounder of known strength."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import elinfer
from validation.claims import COVERAGE
from validation.decisions import decisive_pvalue
from validation.populations import data_set

COMMAND = "(`python -m validation sensitivity`)"
RADIUS, SIDES = 0.05, ("lowest", "highest")
_MINCER = "lwage ~ educ + exper + black + south"
#: Each case's data, its number of rows or clusters, its fit and its parameter.
CASES = {
    "mean": ("card", 200, lambda d: elinfer.mean(d.wage), None),
    "skewed mean": ("wage1", 100, lambda d: elinfer.mean(d.wage), None),
    "share": ("crime1", 100, lambda d: elinfer.mean(d.narr86 > 0), None),
    "clusters": ("wagepan", 60, lambda d: elinfer.mean(d.hours, clusters=d.nr), None),
    "lm": ("card", 300, lambda d: elinfer.lm(_MINCER, d), "educ"),
    "logit": (
        "mroz", 300, lambda d: elinfer.glm("inlf ~ educ + age + kidslt6", d, "binomial"), "educ",
    ),
    "iv": ("wage2", 400, lambda d: elinfer.iv("lwage ~ educ", d, "IQ"), "educ"),
    "treatment": (
        "card", 400, lambda d: elinfer.treatment_effect(d, "lwage", "south", ["educ", "exper"]),
        None,
    ),
    "median": ("401ksubs", 200, lambda d: elinfer.quantile(d.inc), None),
    "median regression": (
        "card", 400, lambda d: elinfer.quantile_regression("lwage ~ educ + exper", d), "educ",
    ),
    "gini": ("401ksubs", 200, lambda d: elinfer.gini(d.inc), None),
    "survival": ("recid", 200, lambda d: elinfer.survival(d.durat, d.cens == 0).at(36), None),
    "long tail": ("401ksubs", 200, lambda d: elinfer.mean(d.nettfa), None),
}  # fmt: skip
COVARIATES = ["inc", "age", "marr", "fsize"]
CONFOUNDED = [("att", 1.5, 200), ("att", 4, 500), ("ate", 2, 300), ("ato", 2, 300)]


def worst_case(case, rows):
    *_, model, name = CASES[case]
    return model(rows).worst_case(RADIUS, name)


@cache
def truth(case):
    return worst_case(case, data_set(CASES[case][0])).params


def draw(rng, case):
    people, n = data_set(CASES[case][0]), CASES[case][1]
    if case != "clusters":
        return case, people.iloc[rng.integers(len(people), size=n)].reset_index(drop=True)
    chosen = pd.DataFrame({"nr": rng.choice(people.nr.unique(), n), "unit": range(n)})
    return case, chosen.merge(people, on="nr").assign(nr=lambda rows: rows.unit)


def covers(sample):
    fit, true = worst_case(*sample), truth(sample[0])
    ours = {side: decisive_pvalue(fit, {side: true[side]}) > 0.05 for side in SIDES}
    delta = (fit.params - true).abs() < 1.96 * fit.bse
    return ours | {f"delta method, {side}": delta[side] for side in SIDES}


@cache
def households():
    """Return real covariates, the mean and the residuals of a real outcome, and chances to join."""
    people = data_set("401ksubs")
    x = np.column_stack([np.ones(len(people)), people[COVARIATES]])
    y = np.arcsinh(people.nettfa.to_numpy() / 10)
    means = x @ np.linalg.lstsq(x, y)[0]
    chances = expit((people.inc - 40) / 50 + (people.age - 41) / 40 - 0.5).to_numpy()
    return people[COVARIATES], means, np.sort(y - means), chances


def draw_confounded(rng, estimand, gamma, n):
    """The worst factor of a strength: whether a row's outcome lies beyond a quantile.

    Where it is high, the odds of treatment are gamma times the usual ones, and else 1/gamma times.
    The arms then differ by 1 given the covariates, and the true effect is the lowest bound.
    """
    people, means, residuals, chances = households()
    beyond = np.clip(np.arange(1, len(residuals) + 1) - len(residuals) * gamma / (1 + gamma), 0, 1)
    odds = 1 / gamma + (gamma - 1 / gamma) * beyond
    target = {"att": chances, "ate": None, "ato": chances * (1 - chances)}[estimand]
    treated = 1.0 if estimand == "att" else np.average(chances, weights=target)
    untreated_rise, treated_fall = np.mean(odds * residuals), -np.mean(odds[::-1] * residuals)
    rows = rng.integers(len(people), size=n)
    arm = 1 * (rng.random(n) < chances[rows])
    sample = people.iloc[rows].assign(arm=arm, y=means[rows] + arm + rng.choice(residuals, n))
    return sample, estimand, gamma, 1 - treated * untreated_rise - (1 - treated) * treated_fall


def bounds_cover(case):
    sample, estimand, gamma, true = case
    effect = elinfer.treatment_effect(sample, "y", "arm", COVARIATES, estimand)
    bounds = effect.hidden_bias(gamma)
    (lowest, highest), (low_error, high_error) = bounds.params, bounds.bse
    is_accepted = decisive_pvalue(bounds, {"lowest": true}) > 0.05
    is_below_top = true < highest or decisive_pvalue(bounds, {"highest": true}) > 0.05
    return {
        "elinfer": is_accepted or (true > lowest and is_below_top),
        "interval of the lowest": is_accepted,
        "delta method": lowest - 1.96 * low_error < true < highest + 1.96 * high_error,
        "no hidden bias": abs(effect.params.iloc[0] - true) < 1.96 * effect.bse.iloc[0],
    }


def record(report, cases):
    scenarios = {f"{case}, n = {CASES[case][1]}": partial(draw, case=case) for case in cases}
    count = report.replications(1000)
    study = elinfer.simulate(scenarios, lambda x: covers(x), count, rng=0, n_jobs=1)
    table = report.check_study("worst case", study, *COVERAGE, procedures=SIDES)
    command = f"(`python -m validation {report.name}`)"
    caption = f"Coverage of 95% intervals at a radius of {RADIUS}, in {count:,} samples {command}."
    report.table("worst-case", table, caption, compared=[f"delta method, {x}" for x in SIDES])


def run(report):
    # The truth of a case takes a search in its whole population, which a smoke run cannot afford.
    record(report, report.size([x for x in CASES if x != "long tail"], ["clusters", "treatment"]))

    count = report.replications(1000)
    scenarios = {
        f"{estimand}, gamma = {gamma}, n = {n}": partial(
            draw_confounded, estimand=estimand, gamma=gamma, n=n
        )
        for estimand, gamma, n in CONFOUNDED
    }
    study = elinfer.simulate(scenarios, lambda x: bounds_cover(x), count, rng=1, n_jobs=1)
    table = report.check_study("hidden bias", study, 0.94, procedures=["elinfer"])
    own = ["interval of the lowest"]
    table[own] = report.check_study("hidden bias", study, *COVERAGE, procedures=own)[own]
    caption = f"How often the outer ends hold the true effect, in {count:,} samples {COMMAND}."
    report.table("hidden-bias", table, caption, compared=["delta method", "no hidden bias"])

"""Coverage of ordinal and multinomial models, and of cumulative incidence, in real populations."""

import warnings
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import elinfer
from validation.claims import COVERAGE
from validation.decisions import decisive_pvalue
from validation.populations import data_set

Z = special.ndtri(0.975)


class Case(NamedTuple):
    """The judged coefficient is `slope`, and the judged chances are those of `level`."""

    data: str
    formula: str
    family: str
    n: int
    slope: str
    level: object
    clusters: str | None = None
    #: Whether each level gets the same number of rows, with weights that undo it.
    is_stratified: bool = False


_HEALTH = "C(health, levels=['poor', 'average', 'excellent']) ~ chronic + afam"
_VOTE = "C(vote, levels=['N', 'Y', 'U', 'A']) ~ statusquo + age"
_WORK = "C(partic, levels=['not.work', 'fulltime', 'parttime']) ~ hincome + children"
CASES = {
    "marriages": Case("affairs", "ratemarr ~ yrsmarr + relig + male", "ordinal", 80, "yrsmarr", 4),
    "health, a small group": Case("AER/NMES1988", _HEALTH, "ordinal", 60, "afam[T.yes]", "poor"),
    "wage bands": Case(
        "wagepan", "I(np.clip(lwage // 0.5, 1, 4)) ~ union + educ", "ordinal", 25, "union", 3, "nr"
    ),
    "work": Case("carData/Womenlf", _WORK, "multinomial", 100, "hincome[fulltime]", "fulltime"),
    "votes, a rare level": Case("carData/Chile", _VOTE, "multinomial", 60, "age[A]", "A"),
    "votes, drawn by level": Case(
        "carData/Chile", _VOTE, "multinomial", 120, "statusquo[U]", "U", is_stratified=True
    ),
}
#: Each population's data set, its columns of time, cause and group, a cause, a time and the rows.
RISKS = {
    "gammopathy": ("survival/mgus2", "ptime", "cause", "sex", 1, 120, (60, 300)),
    "melanoma": ("MASS/Melanoma", "time", "status", "ulcer", 1, 1825, (60,)),
    "liver transplants": ("survival/transplant", "futime", "event", "sex", "death", 365, (100,)),
}
_CENSORED = {"gammopathy": 0, "melanoma": 2, "liver transplants": "censored"}


def estimates(case, data, row, **options):
    """Return each judged quantity's fit and name."""
    fit = elinfer.glm(case.formula, data, case.family, clusters=case.clusters, **options)
    if case.level not in fit.levels:
        raise elinfer.InputError("the sample lacks the level")
    column = case.slope.partition("[")[0]
    effects = fit.marginal_effects(column)
    return {
        "slope": (fit, case.slope),
        "marginal effect": (effects, next(x for x in effects.names if f"[{case.level}]" in x)),
        "prediction": (fit.predict(row), f"0[{case.level}]"),
    }


@cache
def population(case):
    """Return the data, each row's level, the units to draw, one row, and the true values."""
    data = data_set(case.data)
    fit = elinfer.glm(case.formula, data, case.family, missing="drop")
    levels = (fit.fittedvalues + fit.resid).to_numpy().argmax(axis=1)
    data = data.loc[fit.resid.index].reset_index(drop=True)
    units = list(data.groupby(case.clusters or data.index).indices.values())
    found = estimates(case, data, row := data[:1])
    return data, levels, units, row, {key: x.params[name] for key, (x, name) in found.items()}


def draw(case, rng):
    data, levels, units, *_ = population(case)
    if case.is_stratified:
        size = case.n // (levels.max() + 1)
        own = [np.flatnonzero(levels == level) for level in np.unique(levels)]
        rows = np.concatenate([rng.choice(each, size) for each in own])
        sample = data.iloc[rows].reset_index(drop=True)
        sample = sample.assign(level=levels[rows], weight=np.bincount(levels)[levels[rows]])
        return sample, {"design": elinfer.survey_design(sample, "weight", strata="level")}
    chosen = [units[k] for k in rng.integers(len(units), size=case.n)]
    sample = data.iloc[np.concatenate(chosen)].reset_index(drop=True)
    if case.clusters:
        sample[case.clusters] = np.repeat(np.arange(case.n), list(map(len, chosen)))
    return sample, {}


def model_error(fit, data, name):
    """Return the standard error from the model's information, which the usual programs print."""
    family, theta = fit._outcome, fit.params.to_numpy()
    x, information = fit.model_matrix(data).to_numpy()[:, family.used].T, 0
    for level in range(len(fit.levels)):
        odds, slopes = family.log_odds(theta, x, np.zeros(len(data)), level)
        information += slopes * special.expit(odds) * special.expit(-odds) ** 2 @ slopes.T
    return np.sqrt(np.diagonal(np.linalg.inv(information))[fit.names.index(name)])


def verdicts(fit, name, truth, is_chance):
    """Wald's interval for a chance is on the logit scale."""
    estimate, error = fit.params[name], fit.bse[name]
    miss = abs(estimate - truth)
    if is_chance and 0 < estimate < 1:
        miss = abs(special.logit(estimate) - special.logit(truth)) * estimate * (1 - estimate)
    return {"elinfer": decisive_pvalue(fit, {name: truth}) > 0.05, "robust Wald": miss < Z * error}


def levels_records(case, rng):
    *_, row, truths = population(case)
    sample, options = draw(case, rng)
    found = estimates(case, sample, row, **options)
    for quantity, (fit, name) in found.items():
        record = verdicts(fit, name, truths[quantity], quantity == "prediction")
        if quantity == "slope" and not (options or case.clusters):
            miss = abs(fit.params[name] - truths[quantity])
            record["model's Wald"] = 1.0 * (miss < Z * model_error(fit, sample, name))
        yield {"quantity": quantity, **record}


def incidences(name, data):
    _, time, cause, group, of, horizon, _ = RISKS[name]
    whole, parts = (
        elinfer.incidence(data[time], data[cause], of, each, censored=_CENSORED[name])
        for each in (None, data[group])
    )
    return {
        "incidence": whole.at(horizon),
        "difference": parts.at(horizon).difference(),
        "time lost": whole.time_lost(horizon),
    }


@cache
def cohort(name):
    data = data_set(RISKS[name][0])
    if name == "gammopathy":
        data = data.assign(cause=data["pstat"].where(data["pstat"] == 1, 2 * data["death"]))
    elif name == "liver transplants":
        data = data.assign(event=data["event"].astype("category"))
    return data, {key: fit.params.item() for key, fit in incidences(name, data).items()}


def risks_records(name, n, rng):
    data, truths = cohort(name)
    for key, fit in incidences(name, data.iloc[rng.integers(len(data), size=n)]).items():
        yield {"quantity": key, **verdicts(fit, fit.names[0], truths[key], key == "incidence")}


def judge(report, label, scenarios, replications, caption):
    rows = []
    for scenario, records in scenarios.items():
        rng, count = np.random.default_rng(5), 0
        while count < report.replications(replications):
            # A sample that has no estimate, as under separation, is drawn again.
            with warnings.catch_warnings(action="ignore"), suppress(elinfer.InputError):
                rows += [{"population": scenario, **record} for record in records(rng)]
                count += 1
    table = pd.DataFrame(rows).groupby(["population", "quantity"], sort=False).mean()
    table["elinfer"] = [
        report.check_rate(f"{name}: {quantity}", rate, count, *COVERAGE)
        for (name, quantity), rate in table["elinfer"].items()
    ]
    note = f"Coverage of 95% intervals in {count:,} samples (`python -m validation outcomes`). "
    report.table(label, table.fillna(""), note + caption, compared=["robust Wald", "model's Wald"])


def run(report):
    levels = {
        f"{case.family}: {name}, {case.n} {'clusters' if case.clusters else 'rows'}": partial(
            levels_records, case
        )
        for name, case in CASES.items()
    }
    caption = "A sample with separation, or without the judged level, is drawn again."
    judge(report, "levels", levels, 600, caption)
    risks = {
        f"{name}, {n} rows": partial(risks_records, name, n)
        for name, (*_, sizes) in RISKS.items()
        for n in sizes
    }
    judge(
        report, "incidence", risks, 800, "Wald's interval for an incidence is on the logit scale."
    )

"""The cases that miss their claims: ``python -m validation.known_failures`` writes their list.

A case belongs here if it misses by more than two standard errors. Its check keeps the true claim,
and fails the run if the figure meets that claim or moves away from the one recorded here.
"""

from typing import NamedTuple

from validation.output import Output
from validation.pages import RESULTS


class KnownFailure(NamedTuple):
    """Failures with one cause. `figures` has, by study, the label and figure of each check."""

    case: str
    claim: str
    reason: str
    figures: dict[str, dict[str, float]]

    def row(self) -> dict[str, str]:
        found = [figure for study in self.figures.values() for figure in study.values()]
        ends = [f"{end:.3f}" for end in sorted(set(found))]
        measured = ends[0] if len(ends) == 1 else f"{ends[0]} to {ends[-1]}"
        return {"case": self.case, "claim": self.claim, "measured": measured, "note": self.reason}


_SIZE, _COVERAGE = "size 0.03 to 0.075", "coverage 0.925 to 0.975"
_MISSED_TAIL = "A sample can miss the far tail."

KNOWN_FAILURES = (
    KnownFailure(
        "One to four lognormal columns in 10 to 20 rows",
        _SIZE,
        _MISSED_TAIL,
        {
            "low_dimension": {
                "size, lognormal 20×1, auto": 0.088,
                "size, lognormal 10×1, auto": 0.136,
                "size, lognormal 10×2, auto": 0.136,
                "size, lognormal 10×3, auto": 0.14,
                "size, lognormal 15×4, auto": 0.116,
            }
        },
    ),
    KnownFailure(
        "A slope of wealth in 100 rows, and a mean time off work in 50",
        _COVERAGE,
        _MISSED_TAIL,
        {
            "populations": {
                "coverage, lm: 401ksubs, n = 100, inc": 0.834,
                "coverage, mean: injury, n = 50, Intercept": 0.822,
            }
        },
    ),
    KnownFailure(
        "The shortfall for the means that were set aside, less a quarter of t's",
        "at most 0",
        _MISSED_TAIL,
        {"populations": {"set aside: shortfall less 0.25 of t's": 0.017}},
    ),
    KnownFailure(
        "Their median width over t's",
        "at most 1.3",
        _MISSED_TAIL,
        {"populations": {"set aside: median width over t's": 1.307}},
    ),
    KnownFailure(
        "The joint test in that regression of wealth",
        _SIZE,
        _MISSED_TAIL,
        {"populations": {"joint test, lm: 401ksubs, n = 100": 0.111}},
    ),
    KnownFailure(
        "Four other joint tests",
        _SIZE,
        "The allowance for skewness makes joint tests cautious.",
        {
            "populations": {
                "joint test, glm: mroz, n = 150": 0.014,
                "joint test, clusters: wagepan, n = 20": 0.015,
                "joint test, lm: charity, n = 100": 0.017,
            },
            "low_dimension": {"size, exponential 200×5, auto": 0.008},
        },
    ),
    KnownFailure(
        "Rare events, a level of two or three rows, a far code, and four rows of trials",
        "size 0.01 to 0.075",
        "So few rows or events can show almost nothing, and the default says so.",
        {
            "hard_designs": {
                "size, 200 pairs, 1% discordant": 0.009,
                "size, 30 against 370 rows, 4% events: lm": 0.001,
                "size, 30 against 370 rows, 4% events: lm with a covariate": 0.001,
                "size, 30 against 370 rows, 4% events: auc": 0.001,
                "size, 30 against 370 rows, 4% events: correlation": 0.001,
                "size, 30 against 370 rows, 4% events: spearman": 0.001,
                "size, 40 against 360 costs, 91% zero": 0.003,
                "size, a level of 2 rows in 100": 0.005,
                "size, a code of 999 in 100 rows": 0.0,
                "size, an age of 9999, absorbed effects and clusters": 0.0,
                "size, four rows of 11,750 trials": 0.008,
                "size, cox, 6 deaths in 60: a group": 0.0,
                "size, hprice2, 2 rows": 0.007,
                "size, hprice2, 3 rows": 0.009,
            }
        },
    ),
    KnownFailure(
        "An end's move by one more row, over Wald's, in a logit and with absorbed effects",
        "at most 2",
        "In 20 to 40 rows, one more can change the leverage or the degrees of freedom.",
        {
            "continuity": {
                "move over Wald's, absorbed effects and clusters, 20 to 40": 2.03,
                "move over Wald's, logit, 20 to 40": 2.276,
            }
        },
    ),
    KnownFailure(
        "Random cases, of 1,000, in which a test contradicts its interval or a search raises",
        "none",
        "In tiny samples with outliers, a search can miss a minimum or break off.",
        {"agreement": {"cases contradicted": 2, "cases raised": 1}},
    ),
    KnownFailure(
        "Gini's index of very skewed data, in 30 or 100 rows",
        _COVERAGE,
        _MISSED_TAIL,
        {
            "statistics": {
                "coverage, gini, size of home town, 30 rows": 0.764,
                "coverage, gini, size of home town, 100 rows": 0.916,
            }
        },
    ),
    KnownFailure(
        "A 1% test of many columns with a lognormal factor",
        "size 0.006 to 0.015",
        _MISSED_TAIL,
        {"high_dimension": {"size at 1%, lognormal, factor": 0.026}},
    ),
    KnownFailure(
        "Hundreds of lognormal columns with uneven scales",
        _SIZE,
        "Estimated scales have a small bias, which many columns add up.",
        {
            "high_dimension_weak_spots": {"size, lognormal, uneven scales, 30×600, default": 0.092},
            "high_dimension_two_samples": {
                "size, lognormal, uneven scales, 15 (spreads × ½ and × 2) and 45, default": 0.113
            },
        },
    ),
    KnownFailure(
        "5,000 columns whose ratios of spreads differ between two small samples",
        _SIZE,
        "Estimated scales have a small bias, which many columns add up.",
        {
            "high_dimension_two_samples": {
                "size, d = 5000, normal, spreads × ½ and × 2, default": 0.0
            }
        },
    ),
    KnownFailure(
        "Many columns of rare events",
        _SIZE,
        "The default is too cautious with so little data.",
        {
            "high_dimension_weak_spots": {
                "size, 0/1, 0.5 events a column, 60×120, default": 0.012,
                "size, 0/1, 0.5 events a column, factor, 60×120, default": 0.003,
            },
        },
    ),
    KnownFailure(
        "A median of tied counts",
        _COVERAGE,
        "An interval for a count covers too often.",
        {"models": {"coverage, median with ties, n = 30, covers": 0.993}},
    ),
    KnownFailure(
        "`drivers` on `digits` and `pd_speech`, in groups of 9 and 8",
        "0.8 of the columns that Welch–Holm finds",
        "It names few columns in these data, where some have rare, large values.",
        {
            "populations_wide": {
                "found, over Welch–Holm, digits": 0.515,
                "found, over Welch–Holm, pd_speech": 0.098,
                "found at that rate, over Welch–Holm, pd_speech": 0.326,
            }
        },
    ),
    KnownFailure(
        "The p-value as the hypothesis moves away, with estimated scales",
        "no relative rise of p",
        "The scales move with the hypothesis.",
        {"high_dimension": {"largest relative rise of p, columns rescaled": 0.007}},
    ),
    KnownFailure(
        "The selected estimate, when coefficients fall as 1/j",
        "error less the lasso's ≤ 0",
        "Many middling coefficients are better shrunk than kept or dropped.",
        {"selection": {"100×200, coefficients 1/j, error less the lasso's": 0.28}},
    ),
    KnownFailure(
        "Effects and predictions for a level of four rows, or from 25 clusters",
        _COVERAGE,
        "The intervals are longer than they need be.",
        {
            "outcomes": {
                "ordinal: wage bands, 25 clusters: marginal effect": 0.99,
                "multinomial: votes, a rare level, 60 rows: marginal effect": 0.992,
                "multinomial: votes, a rare level, 60 rows: prediction": 0.993,
            }
        },
    ),
    KnownFailure(
        "The worst case of mean wealth, from 200 households",
        _COVERAGE,
        "The population's bounds rest on rows that most samples lack.",
        {
            "sensitivity_tails": {
                "worst case, long tail, n = 200, lowest": 0.769,
                "worst case, long tail, n = 200, highest": 0.667,
            }
        },
    ),
    KnownFailure(
        "The worst case of a treatment effect, in 400 rows",
        "no failed sample",
        "In one sample of 500 the search did not settle, and the call was refused.",
        {
            "sensitivity": {
                "worst case, treatment, n = 400, lowest: failed replications": 0.002,
                "worst case, treatment, n = 400, highest: failed replications": 0.002,
            }
        },
    ),
)


def listing() -> list[dict[str, str]]:
    return [failure.row() for failure in KNOWN_FAILURES]


if __name__ == "__main__":
    Output("known", RESULTS, quick=False).table("failures", listing())

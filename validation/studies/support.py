"""The bound for a known support: its constant, its level under optional stopping, and its width."""

import itertools
import math
from collections import defaultdict

import numpy as np
from scipy import special, stats
from statsmodels import datasets

import elinfer
from elinfer.inference.support.bound import log_regret

ALPHA = 0.05
#: For each sample its values in [0, 1] and their chances; then the most rows in a sample.
LAWS = {
    "0 or 1, evenly": ([((0, 1), (0.5, 0.5))], 150),
    "1 with chance 0.1": ([((0, 1), (0.9, 0.1))], 150),
    "1 with chance 0.01": ([((0, 1), (0.99, 0.01))], 300),
    "0.1, or 0.9 with chance 0.05": ([((0.1, 0.9), (0.95, 0.05))], 150),
    "0, 0.2 or 1 with chances 0.6, 0.3, 0.1": ([((0, 0.2, 1), (0.6, 0.3, 0.1))], 35),
    "two samples, 1 with chances 0.5 and 0.2": ([((0, 1), (0.5, 0.5)), ((0, 1), (0.8, 0.2))], 22),
}


def run(report):
    constant(report)
    enumeration(report)
    stopping(report)
    width(report)


def quick(report):
    constant(report)
    enumeration(report)


def fit(samples, support, **options):
    entry = elinfer.mean if len(samples) == 1 else elinfer.two_sample
    return entry(*samples, support=support, calibration="bound", **options)


def log_martingale(x, mean):
    """Average the wealth over the arcsine law. It is a polynomial, so the quadrature is exact."""
    shares = (1 + np.polynomial.chebyshev.chebgauss(len(x) + 1)[0][:, None]) / 2
    wealth = np.log(shares * x / mean + (1 - shares) * (1 - x) / (1 - mean)).sum(axis=1)
    return special.logsumexp(wealth) - math.log(len(shares))


def regret_ratio(x, mean):
    statistic = fit([x], (0, 1)).test(mean).statistic
    return math.exp(statistic / 2 - log_martingale(x, mean) - log_regret(len(x)))


def constant(report):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(report.size(2000, 100)):
        x = rng.beta(*np.exp(rng.uniform(-4, 2, 2)), size=rng.integers(2, 200))
        ratios.append(regret_ratio(x, rng.uniform(0.01, 0.99)))
    report.check("largest R/(C·M) − 1 in random samples", max(ratios) - 1, high=1e-9)
    attained = regret_ratio(np.zeros(50), 0.3)
    report.check("R/(C·M) − 1 for rows at one end", attained - 1, -1e-9, 1e-9)


def exact_error(laws, most):
    """Return the chances that the bound, and χ², reject the truth at some size from 2 to `most`."""
    means = [np.dot(*law) for law in laws]
    truth, values = means[0] - sum(means[1:]), [each for each, _ in laws]
    # The chance of reaching each table of counts without a rejection, under either rule.
    alive, erred = {tuple((0,) * len(each) for each in values): np.ones(2)}, np.zeros(2)
    for n in range(1, most + 1):
        grown = defaultdict(float)
        for draws in itertools.product(*(range(len(each)) for each in values)):
            chance = math.prod(law[1][k] for law, k in zip(laws, draws, strict=True))
            for state, mass in alive.items():
                pairs = zip(state, draws, strict=True)
                grown[tuple((*c[:k], c[k] + 1, *c[k + 1 :]) for c, k in pairs)] += chance * mass
        alive = {}
        for state, mass in grown.items():
            rejects = np.zeros(2, dtype=bool)
            if n > 1:
                counts = state if len(state) > 1 else state[0]
                test = fit(values, (0, 1), freq_weights=counts).test(truth)
                rejects = np.array([test.pvalue, test.chi2_pvalue]) <= ALPHA
            erred += mass * rejects
            if not rejects.all():
                alive[state] = mass * ~rejects
    return erred


def enumeration(report):
    table = []
    for name, (laws, most) in LAWS.items():
        most = report.size(most, min(most // 4, 16))
        bound, plain = exact_error(laws, most)
        bound = report.check(f"exact chance of ever rejecting, {name}", bound, high=ALPHA)
        table.append({"rows": name, "up to n": most, "bound": bound, "χ²": plain})
    report.check("the same for χ², first law", table[0]["χ²"], high=ALPHA, control=True)
    note = "The exact chance of ever rejecting the true mean at 5%, with a look after every row."
    report.table("enumeration", table, note, compared=["χ²"])


def populations():
    """Return real columns to draw from, each as a list of samples with their support."""
    voters, fair = (each.load_pandas().data for each in (datasets.anes96, datasets.fair))
    visits = datasets.randhie.load_pandas().data.mdvis
    cases = {
        "days of TV news": ([voters.TVnews], (0, 7)),
        "rating of a marriage": ([fair.rate_marriage], (1, 5)),
        "doctor's visits": ([visits], (0, 100)),
        "time in affairs": ([fair.affairs], (0, 60)),
        "TV news, by vote": ([voters.TVnews[voters.vote == k] for k in (0, 1)], (0, 7)),
        "three left–right scales": ([voters[["selfLR", "ClinLR", "DoleLR"]]], (1, 7)),
    }
    return {name: ([np.asarray(x) for x in each], ends) for name, (each, ends) in cases.items()}


def t_rejects(samples, truth):
    """Apply the t test, with Bonferroni's correction for several columns."""
    n, estimate = len(samples[0]), samples[0].mean(0) - sum(x.mean(0) for x in samples[1:])
    error = np.sqrt(sum(x.var(0, ddof=1) for x in samples) / n)
    critical = special.stdtrit(len(samples) * (n - 1), 1 - ALPHA / 2 / np.size(truth))
    return np.any(np.abs(estimate - truth) > critical * error)


def stopping(report):
    replications, count, table = report.replications(400), 20, []
    looks = np.geomspace(10, 2000, count).round().astype(int)
    for name, (columns, support) in populations().items():
        rng, erred = np.random.default_rng(1), np.zeros(2)
        truth = columns[0].mean(0) - sum(x.mean(0) for x in columns[1:])
        for _ in range(replications):
            streams = [rng.choice(x, looks[-1]) for x in columns]
            seen = [[x[:n] for x in streams] for n in looks]
            erred[0] += any(fit(each, support).test(truth).pvalue <= ALPHA for each in seen)
            erred[1] += any(t_rejects(each, truth) for each in seen)
        bound, t = erred / replications
        label = f"stopping at a rejection, {name}"
        bound = report.check_rate(label, bound, replications, high=ALPHA)
        table.append({"population": name, "bound": bound, "t test": t})
    rate, runs = np.mean([row["t test"] for row in table]), replications * len(table)
    report.check_rate("the same for the t test, all runs", rate, runs, high=ALPHA, control=True)
    note = (
        f"The share of {replications} runs that reject the true mean at 5%, at any of {count} "
        "looks from 10 to 2,000 rows."
    )
    report.table("stopping", table, note, compared=["t test"])


def peer_widths(x, alpha):
    """Return the widths of Hoeffding's interval and of Maurer and Pontil's, cut to [0, 1]."""
    n, log = len(x), math.log(4 / alpha)
    hoeffding = math.sqrt(math.log(2 / alpha) / (2 * n))
    bernstein = math.sqrt(2 * x.var(ddof=1) * log / n) + 7 * log / (3 * (n - 1))
    return [min(x.mean() + half, 1) - max(x.mean() - half, 0) for half in (hoeffding, bernstein)]


def width(report):
    names = ["bound", "Hoeffding", "Bernstein", "Hoeffding, any n", "Bernstein, any n"]
    replications, table = report.replications(100), []
    for name, ((column,), (low, high)) in list(populations().items())[:4]:
        rng, scaled = np.random.default_rng(2), (column - low) / (high - low)
        for n in (30, 100, 1000, 10_000):
            widths = [
                [
                    np.ptp(fit([x], (0, 1)).conf_int(ALPHA)),
                    *peer_widths(x, ALPHA),
                    *peer_widths(x, ALPHA / (n * (n - 1))),
                ]
                for x in rng.choice(scaled, (replications, n))
            ]
            ratios = np.mean(widths, axis=0) / (
                2 * stats.norm.isf(ALPHA / 2) * scaled.std() / n**0.5
            )
            table.append(
                {
                    "population": name,
                    "n": n,
                    **dict(zip(names, map("{:.2f}".format, ratios), strict=True)),
                }
            )
            label = f"{name}, n = {n:,}: width over that of the better peer"
            report.check(label, ratios[0] / ratios[1:3].min(), high=1 if n <= 100 else 1 / 0.79)
            report.check(f"{label} for any n", ratios[0] / ratios[3:].min(), high=1 / 1.9)
    note = (
        f"The mean width of {replications} intervals at 95%, over that of the normal interval with "
        "the true variance. The peers hold at one fixed n. To hold at any n, they spend "
        "α/(n(n − 1)) on each."
    )
    report.table("width", table, note, compared=names)

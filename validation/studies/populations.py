"""Default 95% intervals on real data sets used as populations, beside the usual methods."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import stats

import elinfer
from elinfer import plots
from validation import populations
from validation.claims import COVERAGE, SIZE
from validation.populations import HELD_OUT, TUNING

PEERS = ("t", "BCa", "HC3", "CR2")
#: Widths are compared in this many of the samples; coverage needs only the test.
_WIDTHS = 100


def _samples(case, y, x):
    return [y[x[:, 1] == 1], y[x[:, 1] == 0]] if case.kind == "two samples" else [y]


def default_fit(case, y, x, clusters):
    if case.kind in ("mean", "two samples"):
        return (elinfer.mean if case.kind == "mean" else elinfer.two_sample)(*_samples(case, y, x))
    if case.kind == "glm":
        return elinfer.glm(y, x, case.family)
    return elinfer.lm(y, x, clusters=clusters if case.clusters else None)


def peer_intervals(case, y, x, clusters, rng):
    """Return each peer's intervals for the parameters, and a robust Wald test's parts."""
    if case.kind in ("mean", "two samples"):
        samples, is_pair = _samples(case, y, x), case.kind == "two samples"
        t = stats.ttest_ind(*samples, equal_var=False) if is_pair else stats.ttest_1samp(y, 0)
        bca = stats.bootstrap(samples, _difference, n_resamples=1999, rng=rng).confidence_interval
        return {"t": [t.confidence_interval()], "BCa": [bca]}, None
    if case.clusters:
        estimate, covariance, df = populations.cr2(y, x, clusters)
        peers = {"CR2": populations.t_intervals(estimate, covariance, df)}
        return peers, (estimate, covariance, case.n - 1)
    robust = populations.hc3(case, y, x)
    return {"HC3": populations.t_intervals(*robust)}, robust


def _difference(x, y=None, axis=-1):
    return x.mean(axis) - (0 if y is None else y.mean(axis))


def replicate(case, rng, with_width):
    """Return one row for each judged interval, and one for the joint test."""
    *_, truth, judged = populations.population(case)
    sample = populations.draw(case, rng)
    fit, (peers, robust) = default_fit(case, *sample), peer_intervals(case, *sample, rng)
    if robust is None:
        truth, judged = truth[-1:], [0]
    for j, name in zip(judged[:2], case.judged, strict=False):
        row = {"term": name, "elinfer": fit.test({j: truth[j]}).pvalue > 0.05}
        row |= {peer: ends[j][0] <= truth[j] <= ends[j][1] for peer, ends in peers.items()}
        if with_width:
            usual = next(iter(peers.values()))[j]
            row["width"] = np.ptp(fit.conf_int(params=j)) / np.ptp(usual)
        yield row
    if robust is not None:
        yield {
            "term": "joint",
            "elinfer": not fit.test({j: truth[j] for j in judged}).pvalue > 0.05,
            "Wald": populations.wald_pvalue(*robust, truth, judged) <= 0.05,
        }


def measure(cases, replications):
    """A sample that has no estimate, as under separation, is left out for every method."""
    rows = []
    for case in cases:
        rng = np.random.default_rng(11)
        for k in range(replications):
            with warnings.catch_warnings(action="ignore"), suppress(elinfer.InputError):
                rows += [row | {"case": case.name} for row in replicate(case, rng, k < _WIDTHS)]
    groups = (
        pd.DataFrame(rows)
        .set_index(["case", "term"])
        .astype(float)
        .groupby(level=[0, 1], sort=False)
    )
    table = groups.mean().assign(width=groups["width"].median(), samples=groups.size())
    is_joint = table.index.get_level_values("term") == "joint"
    intervals = table[~is_joint].reindex(columns=["elinfer", *PEERS, "width", "samples"])
    return intervals, table[is_joint].droplevel("term")[["elinfer", "Wald", "samples"]]


def shortfalls(report, label, intervals, replications):
    """Compare with each peer where it applies, by the mean distance below 95%."""
    for peer in intervals[list(PEERS)].dropna(axis=1, how="all"):
        shared = intervals.dropna(subset=peer)
        ours, theirs = (0.95 - shared[["elinfer", peer]]).clip(lower=0).mean()
        # The two methods see the same samples, and disagree on about one in twenty.
        error = np.sqrt(0.05 / replications / len(shared))
        gap = report.check(
            f"{label}: shortfall less {peer}'s", ours - theirs, high=0, mc_error=error
        )
        width = shared["width"].median()
        if peer == "HC3":
            report.check(f"{label}: median width over HC3's", width, high=1.25)
        yield {
            "data": label, "peer": peer, "intervals": len(shared),
            "our shortfall": gap.showing(ours), "its shortfall": theirs,
            "median ratio of widths": np.nan if peer == "BCa" else width,
        }  # fmt: skip


def draw_coverage(tables):
    ax, table = plots.axes(), pd.concat(tables)
    places = np.arange(len(table)) + (table.index.get_level_values(0) == "set aside")
    ax.figure.set_size_inches(7.5, 1.4 + 0.24 * len(table))
    ax.axvline(0.95, color=plots.MUTED, lw=1)
    for peer, marker in zip(PEERS, "s^Dv", strict=True):
        ax.plot(table[peer], places, marker, color=plots.CONTRAST, mfc="none", ms=5, label=peer)
    ax.plot(table["elinfer"], places, "o", color=plots.ACCENT, label="elinfer")
    ax.set_yticks(
        places, [f"{case}, {term}".removesuffix(", Intercept") for _, case, term in table.index]
    )
    gap = len(tables["tuning"])
    ax.axhline(gap, color=plots.MUTED, lw=1, ls=":")
    ax.text(0.01, gap + 0.8, "set aside", color=plots.MUTED, transform=ax.get_yaxis_transform())
    ax.set(xlabel="coverage of 95% intervals", ylim=(places[-1] + 1, -1))
    ax.legend(frameon=False, ncols=5, loc="lower center", bbox_to_anchor=(0.4, 1))
    return ax


def checked(report, label, tables, claim):
    """Join the tables of the two kinds of data, and check each of our rates."""
    table = pd.concat(tables, names=["data"]).astype({"samples": int})
    rates = zip(table.index, table["elinfer"], table["samples"], strict=True)
    cells = [
        report.check_rate(", ".join([label, *names[1:]]), rate, count, *claim)
        for names, rate, count in rates
    ]
    return table.assign(elinfer=cells)


def run(report):
    replications, tables, joint, summary = report.replications(1000), {}, {}, []
    command = f"{replications:,} samples each (`python -m validation populations`)."
    for label, cases in {"tuning": TUNING, "set aside": HELD_OUT}.items():
        tables[label], joint[label] = measure(cases, replications)
        summary += shortfalls(report, label, tables[label], replications)
    note = f"The mean distance of coverage below 95%, in {command}"
    report.table("shortfall", summary, note, compared=["its shortfall", "median ratio of widths"])
    coverage = checked(report, "coverage", tables, COVERAGE).drop(columns="samples")
    note = "Coverage, and our median width over that of t, HC3 or CR2; "
    report.table("coverage", coverage, note + command, compared=[*PEERS, "width"])
    note = (
        "The size of 5% tests of the judged coefficients together, beside Wald's with HC3 or CR2."
    )
    report.table("joint", checked(report, "joint test", joint, SIZE), note, compared=["Wald"])
    report.figure("coverage", draw_coverage(tables))


def quick(report):
    cases = {case.name: case for case in TUNING + HELD_OUT}
    terms = {
        "two samples: 401ksubs, n = 200": "e401k",
        "glm: affairs, n = 150": "relig",
        "clusters: wagepan, n = 20": "union",
    }

    def pvalue(rng, case, term):
        *_, truth, judged = populations.population(case)
        j, fit = judged[case.judged.index(term)], default_fit(case, *populations.draw(case, rng))
        return fit.test(truth[j] if case.kind == "two samples" else {j: truth[j]}).pvalue

    report.check_size("real data", lambda rng: {k: pvalue(rng, cases[k], terms[k]) for k in terms})

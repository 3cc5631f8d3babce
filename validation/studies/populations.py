"""Default 95% intervals on real data sets used as populations, beside the usual methods."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import stats

import elinfer
from elinfer import plots
from validation import populations
from validation.populations import HELD_OUT, TUNING

PEERS = ("t", "BCa", "HC3", "CR2")
#: Widths are compared in this many of the samples; coverage needs only the test.
_WIDTHS = 100


def fit_and_peers(case, y, x, clusters, rng):
    """Return our fit, each peer's intervals for its parameters, and a robust Wald test's parts."""
    if case.kind in ("mean", "two samples"):
        is_pair = case.kind == "two samples"
        samples = [y[x[:, 1] == 1], y[x[:, 1] == 0]] if is_pair else [y]
        t = stats.ttest_ind(*samples, equal_var=False) if is_pair else stats.ttest_1samp(y, 0)
        bca = stats.bootstrap(samples, _difference, n_resamples=1999, rng=rng).confidence_interval
        fit = (elinfer.two_sample if is_pair else elinfer.mean)(*samples)
        return fit, {"t": [t.confidence_interval()], "BCa": [bca]}, None
    if case.clusters:
        estimate, covariance, df = populations.cr2(y, x, clusters)
        peers = {"CR2": populations.t_intervals(estimate, covariance, df)}
        return elinfer.lm(y, x, clusters=clusters), peers, (estimate, covariance, case.n - 1)
    fit = elinfer.lm(y, x) if case.kind == "lm" else elinfer.glm(y, x, case.family)
    robust = populations.hc3(case, y, x)
    return fit, {"HC3": populations.t_intervals(*robust)}, robust


def _difference(x, y=None, axis=-1):
    return x.mean(axis) - (0 if y is None else y.mean(axis))


def replicate(case, rng, with_width):
    """Return one row for each judged interval, and one for the joint test."""
    *_, truth, judged = populations.population(case)
    fit, peers, robust = fit_and_peers(case, *populations.draw(case, rng), rng)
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
    intervals = table[~is_joint].reindex(columns=["elinfer", *PEERS, "width"])
    return intervals, table[is_joint].droplevel("term")[["elinfer", "Wald", "samples"]]


def shortfalls(report, label, intervals, replications):
    """Compare with each peer where it applies, by the mean distance below 95%."""
    for peer in intervals[list(PEERS)].dropna(axis=1, how="all"):
        shared = intervals.dropna(subset=peer)
        ours, theirs = (0.95 - shared[["elinfer", peer]]).clip(lower=0).mean()
        # The two methods see the same samples, and disagree on about one in twenty.
        error = np.sqrt(0.05 / replications / len(shared))
        report.check(f"{label}: shortfall less {peer}'s", ours - theirs, high=0, mc_error=error)
        width = shared["width"].median()
        if peer == "HC3" and not report.quick:
            report.check(f"{label}: median width over HC3's", width, high=1.25)
        yield {
            "data": label, "peer": peer, "intervals": len(shared), "our shortfall": ours,
            "its shortfall": theirs, "median ratio of widths": np.nan if peer == "BCa" else width,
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


def run(report):
    replications, tables, summary = report.size(full=1000, quick=40), {}, []
    command = f"{replications:,} samples each (`python -m validation populations`)."
    joint = {}
    for label, cases in {"tuning": TUNING, "set aside": HELD_OUT}.items():
        tables[label], joint[label] = measure(cases[:: report.size(full=1, quick=4)], replications)
        summary += shortfalls(report, label, tables[label], replications)
        for name, row in joint[label][joint[label]["Wald"].between(0.03, 0.075)].iterrows():
            report.check_rate(
                f"joint test, {name}", row["elinfer"], int(row["samples"]), 0.03, 0.075
            )
    report.table("shortfall", summary, f"The mean distance of coverage below 95%, in {command}")
    coverage, sizes = (pd.concat(each, names=["data"]).reset_index() for each in (tables, joint))
    note = "Coverage, and our median width over that of t, HC3 or CR2; "
    report.table("coverage", coverage, note + command)
    note = (
        "The size of 5% tests of the judged coefficients together, beside Wald's with HC3 or CR2."
    )
    report.table("joint", sizes.astype({"samples": int}), note)
    report.figure("coverage", draw_coverage(tables))

"""Few labels beside ppi-python, and logged policies beside importance sampling, on real data."""

import importlib.util
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import elinfer
from validation import evaluation_tasks as tasks

Z = stats.norm.isf(0.025)
BANDITS = ("digits", "jobs", "leaves")


def run(report):
    chosen, bandits = [*tasks.TUNING, *tasks.HELD_OUT], BANDITS
    if is_smoke := report.replications(400) <= 2:  # Training the models is then most of the work.
        chosen, bandits = [x for x in chosen if "scores" in x.population], BANDITS[:1]
    labels(report, chosen)
    useless(report, [x for k in (0, 2, 4, 6, 7, 8) if (x := tasks.TUNING[k]) in chosen])
    policies(report, bandits)
    monitoring(report, bandits)
    if not is_smoke:
        tagger(report)


def covered(ends, truth):
    low, high = np.transpose(ends)
    return float(np.mean((low <= truth) & (truth <= high)))


def width(ends):
    return float(np.nanmedian(np.diff(ends)))


def ours(task, y, guess, x, clusters):
    """Return the interval with the guesses or, if they are None, from the labels alone."""
    options = {"clusters": clusters} | (
        {"missing": "drop"} if guess is None else {"predicted": guess}
    )
    if task.kind == "mean":
        fit = elinfer.mean(y, **options)
    elif task.kind == "quantile":
        fit = elinfer.quantile(y, task.prob, **options)
    else:
        fit = (
            elinfer.lm(y, x, **options)
            if task.kind == "lm"
            else elinfer.glm(y, x, "binomial", **options)
        )
    return np.asarray(fit.conf_int(params=-1))[0]


def peer(task, y, guess, x, clusters):
    """Return the interval of ppi-python, with its power tuning. It takes no clusters."""
    import ppi_py

    own = ~np.isnan(y)
    if task.kind == "mean":
        ends = ppi_py.ppi_mean_ci(y[own], guess[own], guess[~own], alpha=0.05)
    elif task.kind == "quantile":
        ends = ppi_py.ppi_quantile_ci(y[own], guess[own], guess[~own], task.prob, alpha=0.05)
    else:
        interval = ppi_py.ppi_ols_ci if task.kind == "lm" else ppi_py.ppi_logistic_ci
        ends = interval(x[own], y[own], guess[own], x[~own], guess[~own], alpha=0.05)
    return np.reshape(ends, (2, -1))[:, -1]


def labels(report, chosen):
    count, table, compared = report.replications(400), [], []
    has_peer = importlib.util.find_spec("ppi_py") is not None
    for task in chosen:
        rng, truth = np.random.default_rng(0), tasks.truth(task)
        samples = [tasks.draw(task, rng, 1000) for _ in range(count)]
        ends = [ours(task, *each) for each in samples]
        alone = [ours(task, y, None, *rest) for y, _, *rest in samples[: count // 8 or 1]]
        rate = covered(ends, truth)
        row = {
            "task, labels": task.name
            + " clusters" * (samples[0][-1] is not None)
            + " (held out)" * (task in tasks.HELD_OUT),
            "coverage": report.check_rate(f"coverage, {task.name}", rate, count, low=0.92),
            "width over the labels'": width(ends[: count // 8 or 1]) / width(alone),
        }
        if has_peer and samples[0][-1] is None:
            with warnings.catch_warnings(action="ignore"):
                theirs = [peer(task, *each) for each in samples]
            compared.append((rate, covered(theirs, truth), width(ends) / width(theirs)))
            row |= {"ppi-python": compared[-1][1], "width over its": compared[-1][2]}
        table.append(row)
    note = f"{count} samples a row, with 1,000 unlabelled rows or 100 clusters. Widths are medians."
    if compared:
        *rates, ratios = np.transpose(compared)
        own, theirs = np.maximum(0.95 - np.array(rates), 0).mean(axis=1)
        report.check("shortfall over ppi-python's", own / theirs, high=0.5)
        report.check("median width over ppi-python's", np.median(ratios), high=1.2)
        note += (
            f" Coverage falls short of 95% by {100 * own:.1f} points on average, and that of "
            f"ppi-python by {100 * theirs:.1f}. The median width ratio is {np.median(ratios):.2f}."
        )
    others = ["width over the labels'", "ppi-python", "width over its"]
    report.table("labels", table, note, compared=others)


def useless(report, chosen):
    count, table = report.replications(200), []
    for task in chosen:
        rng, truth, ends, alone = np.random.default_rng(1), tasks.truth(task), [], []
        for _ in range(count):
            y, guess, *rest = tasks.draw(task, rng, 1000)
            ends.append(ours(task, y, rng.permutation(guess) / 2, *rest))
            alone.append(ours(task, y, None, *rest))
        theirs, ratio = covered(alone, truth), float(np.median(np.diff(ends) / np.diff(alone)))
        table.append(
            {
                "task, labels": task.name,
                "coverage": report.check_rate(
                    f"useless, {task.name}", covered(ends, truth), count, low=min(theirs, 0.95)
                ),
                "labels alone": theirs,
                "width over theirs": report.check(f"useless, width, {task.name}", ratio, high=1.1),
            }
        )
    note = f"The predictions are shuffled and halved. {count} samples a row."
    report.table("useless", table, note, compared=["labels alone"])


def policy_ends(rewards, weights, **options):
    return elinfer.policy_value(rewards, weights, **options).conf_int()[0]


def importance_sampling(values):
    return values.mean() + np.array([-Z, Z]) * stats.sem(values)


def policies(report, bandits):
    count, table = report.replications(300), []
    for name in bandits:
        bandit = tasks.bandit(name)
        for n, exploration in ((200, 0.1), (1000, 0.1), (5000, 0.1), (5000, 0.02)):
            rng, found, accepted = np.random.default_rng(2), [], 0
            gain, label = -np.diff(bandit.values)[0], f"{name}, {n} rows, exploring {exploration}"
            for _ in range(count):
                rewards, weights, most = bandit.log(n, exploration, rng)
                both = elinfer.policy_value(rewards, weights, max_weight=most)
                accepted += both.test(gain, [1, -1]).pvalue > 0.05
                found.append(
                    (
                        policy_ends(rewards, weights[:, 0], max_weight=most),
                        importance_sampling(rewards * weights[:, 0]),
                    )
                )
            own, theirs = np.transpose(found, (1, 0, 2))
            table.append(
                {
                    "data": name,
                    "rows": n,
                    "largest weight": round(most),
                    "coverage": report.check_rate(
                        f"policy, {label}", covered(own, bandit.values[0]), count, low=0.94
                    ),
                    "width": np.diff(own).mean(),
                    "importance sampling": covered(theirs, bandit.values[0]),
                    "its width": np.diff(theirs).mean(),
                    "coverage of a difference": report.check_rate(
                        f"difference, {label}", accepted / count, count, low=0.94
                    ),
                }
            )
    note = f"{count} logs a row. Widths are means."
    report.table("policies", table, note, compared=["width", "importance sampling", "its width"])


def monitoring(report, bandits):
    count, looks, table = report.replications(100), np.geomspace(20, 5000, 15).astype(int), []
    for name in bandits:
        bandit, rng, erred = tasks.bandit(name), np.random.default_rng(3), np.zeros(2)
        for _ in range(count):
            rewards, weights, most = bandit.log(looks[-1], 0.3, rng)
            logs, truth = [(rewards[:n], weights[:n, 0]) for n in looks], bandit.values[0]
            fits = [
                elinfer.policy_value(*log, max_weight=most, calibration="bound") for log in logs
            ]
            erred[0] += any(fit.test(truth).pvalue <= 0.05 for fit in fits)
            erred[1] += covered([importance_sampling(r * w) for r, w in logs], truth) < 1
        table.append(
            {
                "data": name,
                "bound": report.check_rate(
                    f"monitoring, {name}", erred[0] / count, count, high=0.05
                ),
                "importance sampling": erred[1] / count,
                "last width over the default's": width(fits[-1].conf_int())
                / width(policy_ends(*logs[-1], max_weight=most)),
            }
        )
    note = f"The share of {count} logs that reject the truth at any of 15 looks, up to 5,000 rows."
    report.table("monitoring", table, note, compared=[*table[0]][2:])


def tagger(report):
    """Train on 300 sentences of a treebank, and check a few of the rest."""
    from types import SimpleNamespace

    from elinfer.tagging import Tagger
    from validation.tagging import corpora

    count, table = report.replications(400), []
    for split in corpora.splits(SimpleNamespace(note=print, size=report.size)):
        said = (
            Tagger().fit(split.training[:300]).predict_sents([w for w, _ in x] for x in split.test)
        )
        words = pd.DataFrame(
            (k, tag == gold, confidence)
            for k, (own, sentence) in enumerate(zip(said, split.test, strict=True))
            for tag, confidence, (_, gold) in zip(own.tags, own.confidences, sentence, strict=True)
        )
        members, (_, right, confidence) = (
            list(words.groupby(0).indices.values()),
            words.to_numpy(float).T,
        )
        rng, task, ends, alone = np.random.default_rng(4), tasks.Task("", "mean", 30), [], []
        for _ in range(count):
            chosen = [members[k] for k in rng.integers(len(members), size=1000)]
            rows, sentences = np.concatenate(chosen), np.arange(1000).repeat([*map(len, chosen)])
            y = np.where(sentences < task.n, right[rows], np.nan)
            ends.append(ours(task, y, confidence[rows], None, sentences))
            alone.append(
                ours(task, y[sentences < task.n], None, None, sentences[sentences < task.n])
            )
        table.append(
            {
                "corpus": split.name,
                "accuracy": right.mean(),
                "mean confidence": confidence.mean(),
                "coverage": report.check_rate(
                    f"tagger, {split.name}", covered(ends, right.mean()), count, low=0.92
                ),
                "width": width(ends),
                "labels alone": covered(alone, right.mean()),
                "their width": width(alone),
            }
        )
    if table:
        note = f"30 checked sentences among 1,000, in {count} samples a row. Widths are medians."
        report.table("tagger", table, note, compared=[x for x in table[0] if x != "coverage"])

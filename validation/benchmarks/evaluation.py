"""Few labels beside ppi-python, and logged policies, from small inputs to a million rows."""

from functools import partial

import numpy as np

import elinfer
from validation import evaluation_tasks as tasks
from validation.benchmarks.bench import Bench
from validation.studies.evaluation import ours, peer, policy_ends

TASKS = [
    tasks.Task("diamond prices", "mean", 300),
    tasks.Task("spam", "mean", 300),
    tasks.Task("diamond prices", "quantile", 300),
    tasks.Task("diamond prices", "lm", 300),
    tasks.Task("spam", "logistic", 300),
]


def compare_labels(bench: Bench, task: tasks.Task, count: int) -> None:
    sample = tasks.draw(task, np.random.default_rng(0), count)
    bench.compare(
        f"{task.name} labels, {count:,} other rows",
        partial(ours, task, *sample),
        partial(peer, task, *sample),
        "ppi-python",
        target=1 if count >= 10_000 else None,
        tolerance=None,
    )


def time_policies(bench: Bench, n: int) -> None:
    """No two rows are alike, so that none can be merged."""
    rng = np.random.default_rng(0)
    rewards, weights = rng.random(n), np.minimum(rng.lognormal(-1.125, 1.5, (n, 2)), 1000)
    options = {"max_weight": 1000, "support": (0, 1)}
    one = partial(policy_ends, rewards, weights[:, 0], **options)
    bench.time(f"a policy's interval, {n:,} rows", one, limit=1)
    bench.time(
        f"the test of two policies' difference, {n:,} rows",
        lambda: elinfer.policy_value(rewards, weights, **options).test("x0 = x1").pvalue,
    )


def run(bench: Bench) -> None:
    for n in bench.size(full=(1000, 1_000_000), quick=(1000,)):
        time_policies(bench, n)
    if not bench.quick and bench.has("ppi_py"):
        for task in TASKS:
            # Its quantile holds 5,000 values for each row.
            for count in (1000, 10_000 if task.kind == "quantile" else 1_000_000):
                compare_labels(bench, task, count)
        sample = tasks.draw(TASKS[2], np.random.default_rng(0), 1_000_000)
        bench.time("a median, 300 labels, 1,000,000 other rows", partial(ours, TASKS[2], *sample))

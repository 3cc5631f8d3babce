"""A mean test on more rows than two Dask workers can hold, and the passes that each model needs."""

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from os import getpid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import elinfer
from validation.benchmarks.bench import Bench, relative_difference
from validation.benchmarks.measure import duration, hardware

COLUMNS = 10
MOST_PASSES, MOST_PASSES_FAR_OFF = 5, 8
#: Of ten times the rows. No data stay in a cache, so this is stricter than for data in memory.
MOST_GROWTH = 13
TOLERANCE = 1e-8
TRUE_MEAN, FALSE_MEAN = 1.0, 1.01
#: From here on EL gives the few largest rows great weight, and a pass must fetch them.
FAR_MEAN = 1.05
MARGINS = {0: 1.1, 1: 0.9}


def _chunk(log: Path, rows: int, block_id: tuple[int, int]) -> np.ndarray:
    with log.open("ab") as file:
        file.write(b".")
    return np.random.default_rng(block_id[0]).standard_exponential((rows, COLUMNS))


class Generated:
    """Exponential rows that are drawn anew, from each chunk's seed, whenever they are read."""

    def __init__(self, folder: Path, n: int, chunk_rows: int) -> None:
        import dask.array as da

        self._log = Path(tempfile.mkdtemp(dir=folder)) / "reads"
        self._log.touch()
        chunks = (chunk_rows,) * (n // chunk_rows), (COLUMNS,)
        self.array = da.map_blocks(
            _chunk, self._log, chunk_rows, chunks=chunks, meta=np.empty((0, COLUMNS))
        )

    @property
    def passes(self) -> float:
        """How often the average chunk has been read."""
        return self._log.stat().st_size / self.array.npartitions


class Run(NamedTuple):
    statistic: float
    passes: float
    seconds: float


@contextmanager
def two_workers() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="1GB", host="127.0.0.1",
        dashboard_address="127.0.0.1:0", silence_logs="CRITICAL",
    )  # fmt: skip
    with cluster, Client(cluster) as client:
        yield client


def statistic(x: Any, null: float) -> float:
    return elinfer.mean(x).test(np.full(COLUMNS, null)).statistic


def mean_test(data: Generated, null: float = TRUE_MEAN) -> Run:
    started = time.perf_counter()
    return Run(statistic(data.array, null), data.passes, time.perf_counter() - started)


def hotelling_test(data: Generated) -> Run:
    """Return Hotelling's statistic from Dask's own sums, which share one pass."""
    import dask

    started, centred = time.perf_counter(), data.array - TRUE_MEAN
    mean, products = dask.compute(centred.mean(axis=0), centred.T @ centred)
    covariance = products / len(centred) - np.outer(mean, mean)
    found = (len(centred) - 1) * mean @ np.linalg.solve(covariance, mean)
    return Run(found, data.passes, time.perf_counter() - started)


def with_a_worker_killed(client: Any, data: Generated) -> Run:
    """Kill one worker's process halfway through the second pass."""
    worker = psutil.Process(min(client.run(getpid).values()))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(mean_test, data)
        while data.passes < 1.5 and not running.done():
            time.sleep(0.002)
        if running.done():
            running.result()
            raise RuntimeError("the test ended before a worker could be killed")
        worker.kill()
        return running.result()


def _peak_memory(dask_worker: Any) -> int:
    return max(dask_worker.monitor.quantities["memory"])


def mean_tests(bench: Bench, client: Any, generate: Callable[[int], Generated], n: int) -> None:
    mean_test(generate(n // 10))  # The workers import and load the kernels.
    workers = client.run(getpid)
    small, large = mean_test(generate(n // 10)), mean_test(generate(n))
    false, far = mean_test(generate(n), FALSE_MEAN), mean_test(generate(n // 10), FAR_MEAN)
    peak = max(client.run(_peak_memory).values())
    has_survived = client.run(getpid) == workers
    peer = hotelling_test(generate(n))
    killed = with_a_worker_killed(client, generate(n))
    in_memory = statistic(generate(n // 10).array.compute(scheduler="synchronous"), TRUE_MEAN)
    growth, gap = large.seconds / small.seconds, relative_difference(small.statistic, in_memory)
    claims = {
        f"at most {MOST_PASSES} passes": max(large.passes, false.passes) <= MOST_PASSES,
        f"at most {MOST_PASSES_FAR_OFF} passes far off": far.passes <= MOST_PASSES_FAR_OFF,
        "no worker runs out of memory": has_survived,
        "the same statistic as in memory": gap <= TOLERANCE,
        "the same statistic after a worker is killed": killed.statistic == large.statistic,
        f"time grows at most {MOST_GROWTH}×": bench.quick or growth <= MOST_GROWTH,
    }
    bench.problems += [f"missed: {claim}" for claim, holds in claims.items() if not holds]
    runs = [
        (n // 10, "true mean", small),
        (n, "true mean", large),
        (n, "true mean, Hotelling's test in plain Dask", peer),
        (n, "true mean, one worker killed", killed),
        (n, f"every mean off by {FALSE_MEAN - TRUE_MEAN:.0%}", false),
        (n // 10, f"every mean off by {FAR_MEAN - TRUE_MEAN:.0%}", far),
    ]
    rows = [
        {"rows": size, "hypothesis": name, "statistic": f"{run.statistic:.12g}"}
        | {"passes": f"{run.passes:.3g}", "time": duration(run.seconds)}
        for size, name, run in runs
    ]
    note = (
        f"`python -m validation.benchmarks tall` on {hardware(bench.packages)}. Two workers with "
        f"one thread and 1 GB each run the default test of {COLUMNS} exponential columns. The "
        "times include drawing the rows anew in each pass. "
        f"Ten times the rows took {growth:.3g} times as long, and a worker held at most "
        f"{peak / 1e6:.0f} MB. The first statistic differs by {gap:.0e} from the one in memory."
    )
    bench.table("mean", rows, note)


def _exponential_moments(x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return np.column_stack([x - theta[0], (x - theta[0]) ** 2 - theta[0] ** 2])


MODELS: dict[str, Callable[..., Any]] = {
    "`mean`": lambda x, **kw: elinfer.mean(x[:, :3], **kw),
    "`lm`": lambda x, **kw: elinfer.lm(x[:, 0] + x[:, 1], x[:, 1:4], **kw),
    "`glm`, logistic": lambda x, **kw: elinfer.glm(x[:, 0] > x[:, 1], x[:, 1:4], "binomial", **kw),
    "`moments`, over-identified": lambda x, **kw: elinfer.moments(
        _exponential_moments, x[:, 0], [2], **kw
    ),
    "`reweight`, then `mean`": lambda x, **kw: elinfer.reweight(x, means=MARGINS).mean(2, **kw),
}


def _analysis(model: Callable[..., Any], x: Any, **options: Any) -> Iterator[np.ndarray]:
    fit = model(x, **options)
    yield np.append(fit.params, fit.bse)
    yield np.array([fit.test(fit.params + fit.bse).statistic])
    yield np.ravel(fit.conf_int(params=0))


def models(bench: Bench, generate: Callable[[], Generated]) -> None:
    rows, stored = [], generate().array.persist()
    whole = stored.compute()
    for name, model in MODELS.items():
        data = generate()
        passes = [0.0, *(data.passes for _ in _analysis(model, data.array))]
        # The default uses each row's leverage only in memory, so its law differs a little.
        answers = (_analysis(model, x, calibration="chi2") for x in (stored, whole))
        gap = float(np.max(list(map(relative_difference, *answers))))
        steps = ("estimates and standard errors", "one test", "one interval")
        counts = {step: round(count) for step, count in zip(steps, np.diff(passes), strict=True)}
        rows.append({"model": name, **counts, "differs from memory by": f"{gap:.0e}"})
        if not gap <= TOLERANCE:
            bench.problems.append(f"{name}: the answer differs from that in memory by {gap:.2g}")
    note = (
        f"Passes of the default calls over {len(whole):,} rows in a Dask array. The answers are "
        "compared under χ² (`python -m validation.benchmarks tall`)."
    )
    bench.table("passes", rows, note)


def run(bench: Bench) -> None:
    if not bench.has("distributed"):
        return
    import dask

    n, chunk_rows = bench.size(full=(10**8, 500_000), quick=(500_000, 50_000))
    with tempfile.TemporaryDirectory() as folder:
        generate = partial(Generated, Path(folder), chunk_rows=chunk_rows)
        with two_workers() as client:
            mean_tests(bench, client, generate, n)
        with dask.config.set(scheduler="synchronous"):
            models(bench, partial(generate, bench.size(full=10**6, quick=50_000)))

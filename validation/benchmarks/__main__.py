"""Run the benchmarks: ``python -m validation.benchmarks [--quick] [NAME ...]``."""

import sys

from validation import benchmarks
from validation.benchmarks.bench import Bench
from validation.suite import run_suite

if __name__ == "__main__":
    sys.exit(run_suite(benchmarks, Bench, "python -m validation.benchmarks", None))

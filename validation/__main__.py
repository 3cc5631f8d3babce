"""Run the Monte Carlo studies: ``python -m validation [--quick] [NAME ...]``."""

import sys

from validation import studies
from validation.report import Report
from validation.suite import run_suite

if __name__ == "__main__":
    sys.exit(run_suite(studies, Report, "python -m validation", None))

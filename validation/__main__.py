"""Run the Monte Carlo studies: ``python -m validation [--quick | --smoke] [NAME ...]``."""

import sys

from validation import studies
from validation.report import Report
from validation.small_forms import QuickReport, SmokeReport
from validation.suite import Form, run_suite

FORMS = {
    "quick": Form("run the cheap checks that would catch a doubled size", QuickReport, "quick"),
    "smoke": Form("run each study's code on two samples, and judge no figure", SmokeReport),
}

if __name__ == "__main__":
    sys.exit(run_suite(studies, Report, "python -m validation", None, FORMS))

"""Coverage of a worst case that rests on rows too rare for most samples: households' wealth."""

from validation.studies.sensitivity import record


def run(report):
    record(report, ["long tail"])

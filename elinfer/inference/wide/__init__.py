"""Tests for means when the columns are many, or the program is penalized."""

from elinfer.inference.wide.entry import unpenalized, wide_mean, wide_two_sample

__all__ = ["unpenalized", "wide_mean", "wide_two_sample"]

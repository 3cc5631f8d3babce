"""Calibrations: the ways to get a null distribution for a profile."""

"""Kernels: a continuum of conditions, as the rows of a ridge program."""

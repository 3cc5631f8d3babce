"""Columns of zeros and ones, whose support is known however few events were seen."""

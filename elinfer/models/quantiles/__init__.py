"""Quantiles, quantile regression, and the band for a distribution function."""

"""Quantile regression: the fitted planes, and the tests of their rank scores."""

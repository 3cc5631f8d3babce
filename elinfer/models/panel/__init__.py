"""Regressions that partial out what is not of interest: effects, many dummies or many controls."""

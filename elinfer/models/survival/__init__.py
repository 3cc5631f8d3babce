"""Censored data: survival curves, and regressions for the time to an event."""

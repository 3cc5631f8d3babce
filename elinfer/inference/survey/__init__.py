"""Profiles under a design that sets the variance: a survey, or two-way clusters."""

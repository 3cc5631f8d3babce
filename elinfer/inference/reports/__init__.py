"""A fit as tables and plots."""

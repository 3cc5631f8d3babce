"""Means of rows that lie within known limits."""

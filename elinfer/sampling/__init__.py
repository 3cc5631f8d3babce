"""Sampling designs: which rows are independent, and what the variance of a sum is."""

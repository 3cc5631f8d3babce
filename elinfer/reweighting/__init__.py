"""Weights that meet known margins, and inference that accounts for them."""

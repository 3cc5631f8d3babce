"""Means of one sample, of two and of several, with shares and known limits among them."""

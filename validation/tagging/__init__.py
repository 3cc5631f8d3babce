"""Corpora, peers and the paper's recipe, for the tagging benchmarks."""

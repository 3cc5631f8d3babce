"""The profiling engine for estimating equations. A model supplies g; the rest is here."""

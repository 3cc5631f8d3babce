"""The ranges that the studies claim. A case that misses its range is a known failure."""

#: The size of a 5% test, and the coverage of a 95% interval.
SIZE = (0.03, 0.075)
COVERAGE = (0.925, 0.975)
#: For methods that are cautious by design, as those for counts of events must be.
LEAST_COVERAGE = (COVERAGE[0], 1.0)
#: For bounds and family-wise errors, which promise no more than the level.
BOUNDED_SIZE = (0.0, 0.05)

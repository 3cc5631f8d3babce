"""Monte Carlo studies and benchmarks, which write the tables and figures of the manual."""

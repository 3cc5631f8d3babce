"""Benchmarks beside peers. Each module here with a function ``run(bench)`` is one."""

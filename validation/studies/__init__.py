"""Monte Carlo studies. Each module here with a function ``run(report)`` is one."""

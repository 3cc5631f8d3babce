"""What the moment conditions are: means, functionals, regressions and users' own equations."""

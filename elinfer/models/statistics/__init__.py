"""Statistics that are functions of the weights, and not roots of sums."""

"""Linear, generalized linear and instrumental regression."""

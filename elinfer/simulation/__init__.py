"""Monte Carlo studies of size, power and coverage, and generators of data for them."""

from elinfer.simulation.generators import (
    Sampler,
    TwoSamples,
    bernoulli,
    exponential,
    lognormal,
    normal,
    random_direction,
    student_t,
    two_samples,
)
from elinfer.simulation.outcomes import Value
from elinfer.simulation.runner import simulate
from elinfer.simulation.study import Study

__all__ = [
    "Sampler",
    "Study",
    "TwoSamples",
    "Value",
    "bernoulli",
    "exponential",
    "lognormal",
    "normal",
    "random_direction",
    "simulate",
    "student_t",
    "two_samples",
]

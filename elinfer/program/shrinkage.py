"""The Ledoit–Wolf choice of a ridge."""

import math


def ledoit_wolf(trace: float, trace_of_square: float, fourth: float, n: float, d: int) -> float:
    """Return ρ from tr S, tr S² and the mean of ‖g‖⁴, for n rows and d columns.

    It is infinite when S is no further from a multiple of the identity than noise explains.
    """
    dispersion = trace_of_square - trace**2 / d
    noise = max(fourth - trace_of_square, 0.0) / n
    if dispersion <= noise + 1e-14 * trace_of_square:
        return math.inf
    return float(trace / d * noise / (dispersion - noise))

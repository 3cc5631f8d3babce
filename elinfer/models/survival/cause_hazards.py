"""The likelihood ratio for one cumulative incidence, by a recursion over the event times.

Of r at risk at a time, d have the cause, e another, and s survive. The cheapest curve with another
incidence gives these outcomes the chances d/(1 − ρ), e and s + mV, over their sum. V is the
incidence from the next time on, and m is that time's sum times its ρ. At the last time ρ is free,
and at each earlier one it is m/(s + mV). Late entry is conditioned on, as in `hazards`.
"""

import math

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.inference.crossings import find_crossings

_PROBE = 1e-4


@compiled
def _tilted(at_risk: Array, surviving: Array, own: Array, lasts: Array, tilts: Array) -> Array:
    """Return the statistics and the incidences, for some last steps and their ρ."""
    found = np.zeros((2, len(lasts)))
    for k in range(len(lasts)):
        tilt, multiplier, later, half = tilts[k], 0.0, 0.0, 0.0
        for j in range(lasts[k], 0, -1):
            r, s, d = at_risk[j], surviving[j], own[j]
            gain = multiplier * later
            kept = s + gain
            if j < lasts[k] and kept > 0:
                tilt = multiplier / kept
            if kept <= 0 or (d > 0 and tilt >= 1):
                half = np.inf
                break
            extra = d * tilt / (1 - tilt) if d > 0 else 0.0
            half += r * math.log1p((gain + extra) / r) - s * math.log1p(gain / s)
            half += d * math.log1p(-tilt) if d > 0 else 0.0
            total = r + gain + extra
            multiplier, later = tilt * total, (d + extra + kept * later) / total
        found[0, k], found[1, k] = 2 * half, later
    return found


def limits(at_risk: Array, surviving: Array, own: Array, steps: Array, critical: float) -> Array:
    """Return both limits on some steps, each of which has an event of the cause and survivors."""
    lasts, counts = steps.repeat(2), (at_risk, surviving, own)
    # The statistic is nearly quadratic in ρ, so one probe finds the length of a standard error.
    probes = _tilted(*counts, steps, np.full(len(steps), _PROBE))[0]
    units = np.outer(_PROBE / np.sqrt(probes), [-1, 1]).ravel()
    distances = find_crossings(
        lambda rays, lengths: _tilted(*counts, lasts[rays], lengths * units[rays])[0],
        np.full(len(lasts), critical),
        may_jump=False,
    )
    return _tilted(*counts, lasts, distances * units)[1].reshape(-1, 2)

"""Thomas and Grunkemeier's likelihood ratio for one survival probability, in closed form.

If r are at risk at an event time and s of them survive it, the cheapest curve with another value
keeps the share (s + λ)/(r + λ) there. One λ serves all times up to the one in question.
Without late entry this is the statistic of the rows' weights. With it, it is conditional on the
entries, and the two agree to first order.
"""

import math

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.compilation import compiled

# A series of so many terms is exact within this share of the distance to its pole.
_TERMS, _RADIUS = 20, 0.25
_OVER = 1 / np.arange(1.0, _TERMS + 2)


def statistic(at_risk: Array, surviving: Array, value: float) -> float:
    """Return the statistic for the hypothesis that survival past these event times is `value`."""
    from scipy.optimize import brentq

    events, least = at_risk - surviving, surviving.min()
    above = surviving - least

    def miss(log_gap: float) -> float:
        return -np.log1p(events / (above + math.exp(log_gap))).sum() - math.log(value)

    # The gap is λ's distance from the pole. One time alone bounds it below, and all together above.
    odds = value / (1 - value)
    low, high = events[surviving.argmin()] * odds / 2, -2 * events.sum() / math.log(value)
    gap = math.exp(brentq(miss, math.log(low), math.log(high), xtol=1e-14))
    kept = special.rel_entr(surviving, above + gap).sum()
    return max(2 * float(kept - special.rel_entr(at_risk, above + gap + events).sum()), 0.0)


@compiled
def _add(sums: Array, r: float, s: float, centre: float, unit: float) -> None:
    """Add one event time to log survival, to the statistic and to the series of the former."""
    sums[0] += math.log((s + centre) / (r + centre))
    sums[1] += 2 * (r * math.log1p(centre / r) - (s * math.log1p(centre / s) if s else 0.0))
    near, far = unit / (s + centre), unit / (r + centre)
    near_power, far_power = near, far
    for k in range(2, len(sums)):
        sums[k] += near_power - far_power
        near_power, far_power = near_power * near, far_power * far


@compiled
def limits(at_risk: Array, surviving: Array, critical: float, side: float) -> Array:
    """Return the lower (side −1) or upper (+1) limit of survival after each event time.

    Each limit is a sum over all earlier times. But λ moves little from one time to the next, so
    running sums of a power series about a recent λ give the whole curve in nearly linear time.
    """
    ends, sums, goal = np.zeros(len(at_risk)), np.zeros(_TERMS + 2), math.sqrt(critical)
    least, centre, unit, shift = np.inf, 0.0, np.inf, side * goal * at_risk[0]
    slope = 1.0
    for j in range(len(at_risk)):
        least = min(least, surviving[j])
        if side < 0 and least == 0:
            break
        if is_current := j > 0 and least + centre > unit / 4:
            _add(sums, at_risk[j], surviving[j], centre, unit)
        inner, outer = 0.0, np.inf if side > 0 else least * (1 - 1e-14)
        if j:  # To first order, λ falls as the error of log survival grows.
            growth = (1 / (surviving[j] + shift) - 1 / (at_risk[j] + shift)) * unit / slope
            shift *= 1 - growth / 2 if 0 < growth < 0.5 else 1.0
        shift = shift if abs(shift) < outer else -0.8 * least
        for _ in range(200):
            if not is_current or abs(shift - centre) > _RADIUS * (least + centre):
                centre, unit, is_current = shift, least + shift, True
                sums[:] = 0.0
                for i in range(j + 1):
                    _add(sums, at_risk[i], surviving[i], centre, unit)
            step, slope, rise, bend, power = (shift - centre) / unit, 0.0, 0.0, 0.0, 1.0
            for k in range(_TERMS):
                term = power * sums[k + 2]
                slope, rise, bend = slope + term, rise + term * _OVER[k], bend + term * _OVER[k + 1]
                power *= -step
                if abs(power) < 1e-13:
                    break
            ends[j] = math.exp(sums[0] + step * rise)
            root = math.sqrt(max(sums[1] + 2 * step * (centre * rise + unit * step * bend), 0.0))
            size = abs(shift)
            inner, outer = (size, outer) if root < goal else (inner, size)
            if abs(root - goal) <= 1e-9 * goal or outer - inner <= 1e-13 * size:
                break
            size += (goal - root) * root * unit / (size * slope)
            middle = (inner + outer) / 2 if outer < np.inf else 2 * inner
            shift = side * (size if inner < size < outer else middle)
    return ends


def band_critical(variances: Array, alpha: float) -> float:
    """Return the critical value for all times between two of Greenwood's variances of log survival.

    The statistic's root behaves as a standardized Brownian motion on that clock. Miller and
    Siegmund's formula gives the chance that it leaves a band.
    """
    from scipy.optimize import brentq

    span, pointwise = math.log(variances[-1] / variances[0]), -special.ndtri(alpha / 2)

    def excess(z: float) -> float:
        density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return density * ((z - 1 / z) * span + 4 / z) - alpha

    least = max(pointwise, math.sqrt(2))  # The formula is for the tail, and falls from here on.
    return float(brentq(excess, least, 40.0) if excess(least) > 0 else least) ** 2

"""Compiled steps of the conditional program, for the Cressie–Read family.

A group's weights are q_t = w(u_t)/K, with w = 1 + φ′. Both jobs here solve

    u_t + c·q_t = b_t − τ,   Σ q_t = 1

for q and τ: with c = 0 it normalizes the scores b, and with c > 0 it is one exact block step.
"""

import math

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled

_ITERATIONS = 200
_PRECISION = 1e-13


@compiled
def _weight_and_slope(score: float, alpha: float) -> tuple[float, float]:
    if alpha == 1:
        weight = math.exp(score)
        return weight, weight
    bracket = 1 + (alpha - 1) * score
    if bracket <= 0:
        return (0.0, 0.0) if alpha > 1 else (math.inf, math.inf)
    if alpha == 0:
        weight = 1 / bracket
    elif alpha == 0.5:
        weight = 1 / (bracket * bracket)
    else:
        weight = bracket ** (1 / (alpha - 1))
    return weight, weight / bracket


@compiled
def _score_of(weight: float, alpha: float) -> float:
    return math.log(weight) if alpha == 1 else (weight ** (alpha - 1) - 1) / (alpha - 1)


@compiled
def _solve_class(
    right: float, c: float, score: float, ceiling: float, alpha: float
) -> tuple[float, float, float]:
    """Solve u + c·w(u) = right for u ≤ ceiling. Return u, w(u) and the slope of w in `right`."""
    high = min(right, ceiling)
    low, score = -math.inf, min(score, high)
    weight = slope = 0.0
    for _ in range(_ITERATIONS):
        weight, slope = _weight_and_slope(score, alpha)
        excess = score + c * weight - right
        if excess > 0:
            low, high = max(low, score - excess), score
        else:
            low, high = score, min(high, score - excess)
        step = excess / (1 + c * slope)
        if high - low <= _PRECISION * abs(score) + 1e-16:
            break
        if low <= score - step <= high and abs(step * slope) < 1e-8 * weight:
            score, weight = score - step, weight - step * slope
            break
        score = score - step if low < score - step <= high else (low + high) / 2
    return score, weight, slope / (1 + c * slope)


@compiled
def _solve_power(b: Array, c: float, alpha: float, q: Array, scores: Array) -> float:
    """Find τ by bracketed Newton steps. `q` holds a guess, and receives the weights."""
    n_classes, top = len(b), np.argmax(b)
    ceiling = _score_of(float(n_classes), alpha)
    # The largest weight lies between 1/K and 1.
    low, high = b[top] - ceiling - c, b[top] - c / n_classes
    guess = min(max(q[top], 1 / n_classes), 1.0)
    shift = b[top] - _score_of(n_classes * guess, alpha) - c * guess
    for t in range(n_classes):
        scores[t] = b[t] - shift - c * q[t]
    total = 1.0
    for _ in range(_ITERATIONS):
        total = total_slope = 0.0
        for t in range(n_classes):
            start = scores[t] if c > 0 else math.inf
            scores[t], weight, slope = _solve_class(
                b[t] - shift, c / n_classes, start, ceiling, alpha
            )
            q[t] = weight / n_classes
            total += q[t]
            total_slope += slope / n_classes
        if total > 1:
            low = shift
        else:
            high = shift
        if abs(total - 1) <= 10 * _PRECISION or high - low <= 1e-15 * abs(shift):
            break
        newton = shift + (total - 1) / total_slope
        shift = newton if low < newton < high else (low + high) / 2
    for t in range(n_classes):
        q[t] /= total
    return shift


@compiled
def _solve_quadratic(b: Array, c: float, is_signed: bool, q: Array) -> float:
    """Project onto Σq = 1, or onto the simplex by Michelot's method."""
    n_classes = len(b)
    mass = n_classes + c
    if is_signed:
        level = (b.sum() - mass) / n_classes
    else:
        level = b.max() - mass
        for _ in range(n_classes):
            total, count = 0.0, 0
            for t in range(n_classes):
                if b[t] > level:
                    total += b[t]
                    count += 1
            if count == 1:  # Exactly one-hot, so that a settled group stays still.
                for t in range(n_classes):
                    q[t] = 1.0 if b[t] > level else 0.0
                return total - mass + 1
            if not (total - mass) / count > level:
                break
            level = (total - mass) / count
    for t in range(n_classes):
        q[t] = (b[t] - level) / mass if is_signed or b[t] > level else 0.0
    return level + 1


@compiled
def normalize_rows(
    scores: Array, alpha: float, is_signed: bool, shifts: Array, weights: Array
) -> None:
    """Write each group's τ into `shifts`, and its weights over the guess in `weights`."""
    work = np.empty(scores.shape[1])
    for i in range(len(scores)):
        if alpha == 2:
            shifts[i] = _solve_quadratic(scores[i], 0.0, is_signed, weights[i])
        else:
            shifts[i] = _solve_power(scores[i], 0.0, alpha, weights[i], work)


@compiled
def _score_group(columns: Array, values: Array, multiplier: Array, scores: Array) -> float:
    """Set `scores` to x′λ and return ‖x‖². Four rows of λ are fetched at once, to hide latency."""
    scores[:] = 0
    whole = len(columns) - len(columns) % 4
    for k in range(0, whole, 4):
        j0, j1, j2, j3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        x0, x1, x2, x3 = values[k], values[k + 1], values[k + 2], values[k + 3]
        for t in range(len(scores)):
            pair = x0 * multiplier[j0, t] + x1 * multiplier[j1, t]
            scores[t] += pair + x2 * multiplier[j2, t] + x3 * multiplier[j3, t]
    for k in range(whole, len(columns)):
        for t in range(len(scores)):
            scores[t] += values[k] * multiplier[columns[k], t]
    squared_norm = 0.0
    for value in values:
        squared_norm += value * value
    return squared_norm


@compiled
def sweep(
    order: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    ridge: float,
    alpha: float,
    is_signed: bool,
    weights: Array,
    multiplier: Array,
    moved: Array,
) -> None:
    """Optimize the groups in `order` one at a time, in place, and mark those that moved."""
    n_classes = weights.shape[1]
    b, q, work = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    changed = np.empty(n_classes, np.int64)
    for i in order:
        columns, entries = indices[indptr[i] : indptr[i + 1]], values[indptr[i] : indptr[i + 1]]
        c = _score_group(columns, entries, multiplier, b) / ridge
        for t in range(n_classes):
            q[t] = weights[i, t]
            b[t] += c * q[t]
        if alpha == 2:
            _solve_quadratic(b, c, is_signed, q)
        else:
            _solve_power(b, c, alpha, q, work)
        n_changed = 0
        for t in range(n_classes):
            work[t] = (weights[i, t] - q[t]) / ridge
            weights[i, t] = q[t]
            if work[t] != 0:
                changed[n_changed] = t
                n_changed += 1
        if n_changed == 0:
            continue
        moved[i] = True
        for entry in range(len(columns)):
            value, column = entries[entry], columns[entry]
            if 4 * n_changed > n_classes:
                for t in range(n_classes):
                    multiplier[column, t] += value * work[t]
            else:
                for k in range(n_changed):
                    multiplier[column, changed[k]] += value * work[changed[k]]

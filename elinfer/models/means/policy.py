"""The value of a policy, from the rewards that another policy earned."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from elinfer.data.columns import check_aligned
from elinfer.data.sample import Labels, as_matrix
from elinfer.errors import InputError
from elinfer.inference.fit import Fit
from elinfer.inference.options import check_options
from elinfer.inference.support.profile import Supported, SupportProfile
from elinfer.inference.support.tilting import Slacks
from elinfer.models.calls import Call
from elinfer.models.means.support import (
    as_support,
    between,
    columns_of,
    described,
    inside,
    is_binary,
    mass_of,
)


def policy_value(
    rewards: Any,
    importance_weights: Any,
    *,
    max_weight: float = np.inf,
    support: Any = None,
    calibration: Any = "auto",
    freq_weights: Any = None,
    missing: str = "raise",
) -> Fit:
    """Estimate the mean reward of new policies from logged data: off-policy evaluation.

    The weights have mean 1. What the log lacks of that belongs to actions that it has missed,
    whose rewards may be anywhere in their support, and the interval allows for them.

    Parameters
    ----------
    rewards : array_like
        The reward of each logged action. The rows must be independent.
    importance_weights : array_like or data frame
        The new policy's chance of that action, over the logging policy's. Give a column for each
        policy; `pairwise` and `test` then compare them. The logging policy's own column is all 1.
    max_weight : float, optional
        The largest weight that could have been logged. The smaller it is, the shorter the interval.
    support : (low, high), optional
        The limits of a reward. Rewards of 0 and 1 need none.
    calibration : {"auto", "bound", "chi2", "f"}
        With ``"bound"``, tests and intervals hold at every sample size, and under continuous
        monitoring. The logging policy may then also learn as it goes.
    freq_weights, missing : optional
        As in `mean`.

    Returns
    -------
    Fit
        Its `overid_test` checks that the weights have mean 1, as they do if the logged chances
        are right.

    References
    ----------
    Karampatziakis, Langford and Mineiro, *Empirical likelihood for contextual bandits*.

    Examples
    --------
    >>> import elinfer
    >>> rewards, weights = [1, 0, 1, 0] * 50, [1.6, 1.6, 0, 0] * 50
    >>> elinfer.policy_value(rewards, weights, max_weight=100).conf_int().round(2)
    array([[0.31, 0.69]])
    """
    if not (isinstance(max_weight, Real) and max_weight > 1):
        raise InputError(f"max_weight must be a number above 1, their mean, got {max_weight!r}")
    call = Call(check_options(calibration=calibration), freq_weights, missing=missing)
    weights, labels = as_matrix(importance_weights, "importance_weights")
    check_aligned(rewards, "rewards", weights.shape[0], labels.index)
    sample = call.sample(_joined(as_matrix(rewards, "rewards")[0], weights, labels), "the log")
    columns, count = columns_of(sample), weights.shape[1]
    if support is None and not is_binary(columns[0]):
        raise InputError("rewards other than 0 and 1 need their limits, as in support=(0, 5)")
    limits = as_support((0, 1) if support is None else support, Labels(), np.zeros(1, dtype=bool))
    inside(columns[:1], limits, sample)
    policies = replace(sample, labels=sample.labels._replace(columns=sample.labels.columns[1:]))
    allowed = np.tile([0.0, max_weight], (count, 1))
    factors = columns[1:].copy()  # A quotient of chances may pass its limit by rounding.
    factors[(factors > max_weight) & (factors < max_weight * (1 + 1e-6))] = max_weight
    inside(factors, allowed, policies, "the range that max_weight allows,")
    if not (is_logged := factors.any(axis=1)).all():
        where = policies.labels.column(int(is_logged.argmin()))
        raise InputError(f"{where} is 0 in every row, so the log holds no reward of that policy")
    # Past 10¹², a limit on the weights changes nothing but the rounding.
    most = min(max_weight, 1e12 * factors.max())
    parts = (between(each, 1.0, 0.0, most) for each in factors)
    slacks = Slacks(mass_of(sample), *map(np.concatenate, zip(*parts, strict=True)))
    slacks.count -= count == 1  # The weight is the sum of its value's own two slacks.
    values = np.broadcast_to(columns[0], factors.shape)
    own = Supported(values, slacks, limits.repeat(count, axis=0), np.eye(count), factors)
    shown = replace(sample, labels=Labels(labels.columns, sample.labels.index))
    largest = f"{factors.max():.4g}" + f" of at most {max_weight:g}" * bool(max_weight < np.inf)
    profile = SupportProfile([own], call.options)
    return described(profile, "Policy value", shown, largest_weight=largest)


def _joined(rewards: Any, weights: Any, labels: Labels) -> Any:
    """Return one table, so that a row is checked and dropped as a whole."""
    import pandas as pd

    if rewards.shape[1] != 1:
        raise InputError(f"rewards must be one column, got {rewards.shape[1]}")
    count = weights.shape[1]
    names = labels.columns or [f"importance_weights{f'[{j}]' * (count > 1)}" for j in range(count)]
    return pd.DataFrame(np.vstack([rewards.T, weights.T]).T, labels.index, ["rewards", *names])

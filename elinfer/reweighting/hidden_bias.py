"""Bounds on a treatment effect, if an unseen factor may change the odds of treatment.

It multiplies the part of each row's weight that stands for other arms by 1/gamma to gamma. With
the covariates still balanced that is a linear program, whose dual is a quantile regression.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from elinfer import plots
from elinfer.arrays import Array, to_dense
from elinfer.data.dataset import Field, constant
from elinfer.data.sample import check_level
from elinfer.display import Report, Table
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.sensitivity.parameter import NAMES, checked_number
from elinfer.inference.sensitivity.reweighted import NOT_IN_MEMORY
from elinfer.models.survey.variables import SurveyColumns
from elinfer.program.basis import whiten
from elinfer.program.check_loss import minimize_check_loss
from elinfer.program.rows import Rows
from elinfer.reweighting.balancing import Balancing
from elinfer.reweighting.design import RakedSurvey
from elinfer.reweighting.outcomes import mean_outcomes
from elinfer.reweighting.rebalancing import rebalanced
from elinfer.sampling.variance import InfluenceReaders

_LARGEST_GAMMA = 1000.0


@dataclass
class Comparison:
    """One outcome in two arms."""

    part: Balancing
    outcome: SurveyColumns
    column: int
    pair: tuple[int, int]
    about: Description

    def __post_init__(self) -> None:
        survey = self.part._survey
        if survey.table.is_tall:
            raise InputError(NOT_IN_MEMORY)
        fold = survey.table.fold
        self.base = fold(survey.stages.weights)
        self.y = np.where(self.base > 0, fold(self.outcome)[:, self.column], 0.0)
        self.arms = fold(self.part._arms.assignment) * (self.base > 0)[:, None]
        self.signs = 1.0 * self.arms[:, self.pair[0]] - self.arms[:, self.pair[1]]
        self.weights, self.movable, self.slopes, self.odds = self.split(survey)
        if self.weights.min() < 0:
            raise InputError("negative weights are no odds of treatment; use divergence='et'")
        x = to_dense(fold(survey.weightings[0].posed.encoding))
        # A kernel's many axes are only roughly balanced, and would leave no row free to move.
        self.x = np.column_stack([np.ones(len(x)), x[:, : x.shape[1] - len(self.part._axes)]])
        self.estimate = float(self.signs * self.weights @ self.y)

    @np.errstate(divide="ignore", invalid="ignore")
    def split(self, survey: RakedSurvey) -> tuple[Array, ...]:
        """Return the weights, the part that can move, its derivative, and the other arms' odds."""
        weights, target = survey.table.fold(survey.shares) * survey.size, self.part._arms.target
        ratios = np.nan_to_num(weights / self.base)
        if self.part.estimand == "ato":
            movable, slopes, odds = weights * ratios, 2 * ratios, ratios / (1 - ratios)
        else:  # A row of the target group stands for itself, whatever its odds.
            odds = np.maximum(ratios - (1 if target is None else self.arms[:, target]), 0.0)
            movable, slopes = self.base * odds * (odds > 1e-9), 1.0 * (odds > 1e-9)
        totals = np.maximum(self.arms @ (weights @ self.arms), 1e-300)
        return weights / totals, movable / totals, slopes, odds

    def gains(self, gamma: float, side: int) -> Array:
        """Return what each row adds to a bound on one side, for each unit of its movable weight."""
        gains, prob = np.zeros(len(self.y)), gamma / (1 + gamma)
        for sign in (-1, 1):
            if not (own := (self.signs == sign) & (self.movable > 0)).any() or gamma == 1:
                continue
            x, y, mass = self.x[own], sign * side * self.y[own], self.movable[own]
            x, y = x @ whiten(Rows.of(x, mass / mass.mean())).basis, y - np.median(y)
            noise = np.random.default_rng(0).uniform(-1e-10, 1e-10, len(y))  # It breaks ties.
            vertex = minimize_check_loss(x, y + noise * (y.std() or 1), mass, np.full(len(y), prob))
            residuals = (y - x @ vertex.coefficients) * bool(y.any())
            gains[own] = side * (gamma - 1 / gamma) * residuals * (prob - (residuals < 0))
        return gains

    def bounds(self, gamma: float) -> "HiddenBias":
        """A bound is the effect on an outcome that holds the gains, so it has an effect's tests."""
        gains = np.column_stack([self.gains(gamma, side) for side in (-1, 1)])
        frame = pd.DataFrame(self.y[:, None] + (self.signs * self.slopes)[:, None] * gains)
        fields = [Field("outcome", k, frame) for k in range(2)]
        means: Any = mean_outcomes(fields, [fields], [self.part], self.part).profile
        # Where the movable part is no multiple of the weight, the rest follows the base weight.
        rest = (self.movable - self.slopes * self.weights)[:, None] * gains
        arms, (first, second) = np.eye(self.arms.shape[1]), self.pair
        if np.abs(rest).sum() > 1e-9 * np.abs(self.movable @ gains).sum():
            centred = rest - np.outer(self.base / self.base.sum(), rest.sum(axis=0))
            read, (source,) = partial(constant, np.kron(centred, arms[first])), means.sources
            influences = [*source.influences, InfluenceReaders(read, read)]
            means = replace(means, sources=[replace(source, influences=influences)])
        differences = Linear(np.kron(np.eye(2), arms[first] - arms[second]), rest.sum(axis=0))
        about = self.about.plus({"gamma": gamma})
        return HiddenBias(means.restrict(differences), about, gamma=gamma, _comparison=self)

    def gamma_for(self, value: float, end: Callable[[float, int], float] | None = None) -> float:
        """Return the least gamma at which the nearer bound, or another end, reaches a value."""
        side = 1 if value > self.estimate else -1

        def excess(log: float) -> float:
            if end is not None:
                return side * (end(np.exp(log), side) - value)
            return side * (self.estimate + self.movable @ self.gains(np.exp(log), side) - value)

        low = 0.0
        for high in (0.0, 1.0, 3.0, np.log(_LARGEST_GAMMA)):
            if excess(high) >= 0:
                return float(np.exp(high and brentq(excess, low, high, xtol=1e-6)))
            low = high
        return np.inf


class HiddenBias(Fit):
    """The `Fit` of an effect's lowest and highest value under hidden confounding of `gamma`.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 2, 3, 4, 3, 4, 5, 6], "t": [0, 0, 0, 0, 1, 1, 1, 1]}
    >>> elinfer.treatment_effect(data, "y", "t", []).hidden_bias(3).params.round(2).tolist()
    [1.0, 3.0]
    """

    _fields = (*Fit._fields, "gamma")

    gamma: float
    _comparison: Comparison

    def breakdown(self, value: float = 0.0, alpha: float = 0.05) -> Any:
        """Return the least gamma at which a bound reaches a value, and at which its interval does.

        They are the ``"estimate"`` and the ``"interval"`` of a series, and infinite past 1,000.
        """
        own, value, alpha = self._comparison, checked_number(value, "value"), check_level(alpha)

        def end(gamma: float, side: int) -> float:
            k = int(side > 0)
            return float(own.bounds(gamma)._own_intervals([k], alpha)[0, k])

        found = {"estimate": own.gamma_for(value), "interval": own.gamma_for(value, end)}
        return pd.Series(found, name="gamma")

    @cached_property
    def benchmarks(self) -> Any:
        """A data frame of what each covariate would be worth, had it been the hidden one.

        ``estimate`` is the effect without it, and ``gamma`` moves a bound as far. ``odds`` is the
        factor by which it changes the odds of treatment, at most, for 95% of the weight.
        """
        own, rows = self._comparison, {}
        for key in (key for key, is_met in own.part._keys.items() if is_met):
            weights, movable, _, odds = own.split(rebalanced(own.part, own.base, key))
            estimate, both = own.signs * weights @ own.y, own.signs * movable * own.movable != 0
            logs = np.abs(np.log(odds[both] / own.odds[both]))
            most = np.quantile(logs, 0.95, method="inverted_cdf", weights=own.movable[both])
            name = ":".join(map(str, key.columns))
            rows[name] = estimate, own.gamma_for(estimate), np.exp(most)
        table = pd.DataFrame(list(rows.values()), list(rows), ["estimate", "gamma", "odds"])
        return table.sort_values("gamma", ascending=False, kind="stable")

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the bounds, the gamma at which they reach 0, and each covariate's worth."""
        report, worth = super().summary(alpha), self.benchmarks
        headings = ["estimate without it", "worth a gamma of", "factor in the odds"]
        facts = {
            f"gamma at which the {k} reaches 0": x for k, x in self.breakdown(0, alpha).items()
        }
        tables = [Table(worth.index, dict(zip(headings, worth.T.values, strict=True)), 4)] * bool(
            len(worth)
        )
        return replace(report, facts={**report.facts, **facts}, tables=[*report.tables, *tables])

    def plot(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot the bounds against gamma, with each covariate's worth, and return the axes."""
        bands = []
        for gamma in np.geomspace(1, max(1.5 * self.gamma - 0.5, 1.5), 8):
            ends = (fit := self._comparison.bounds(gamma))._own_intervals(
                [0, 1], check_level(alpha)
            )
            bands.append([gamma, ends[0, 0], *fit.params, ends[1, 1]])
        marks = self.benchmarks["gamma"].to_dict()
        return plots.bounds(np.array(bands), 0.0, marks, ("gamma", "effect"), 1 - alpha, ax)


def hidden_bias(effect: Any, gamma: Any, place: int) -> HiddenBias:
    pairs = effect.design._arms.pairs
    columns = [(part, y, k) for y, part in effect.means._outcomes for k in range(len(y.labels))]
    about = effect._description.about(f"Hidden bias in {effect.names[place]}", NAMES)
    comparison = Comparison(*columns[place // len(pairs)], pairs[place % len(pairs)], about)
    return comparison.bounds(checked_number(gamma, "gamma", 1))

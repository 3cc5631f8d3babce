"""A logit for the chance of responding, and the error that its weights bring to any estimate.

A respondent stands for the odds exp(γ′y + λ′x) of nonrespondents. The terms x are known for all, so
balancing them gives λ at each γ. The other terms y are not, and γ balances the instruments z.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array, to_dense
from elinfer.data.dataset import Reader, constant
from elinfer.errors import InputError
from elinfer.inference.laws import ChiSquare, Conditional
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.satterthwaite import Covariance
from elinfer.sampling.survey import Estimator, Survey
from elinfer.sampling.variance import ErrorSource, Replication, total_variance

#: In log odds for each standard deviation. Beyond it, the most extreme respondents stand for all.
_STEEPEST = 20.0
_LEVEL, _MOST_STEPS = 0.05, 100
_UNBALANCED = (
    "no chances of responding make the respondents agree with the instruments and margins: some "
    "nonrespondents have no respondents like them, or a margin is out of reach. Merge rare levels"
)


class Columns(NamedTuple):
    """The model's columns, whitened. Those of `known` and `targets` are x, and then z."""

    #: Which rows responded, and their values.
    seen: Array
    unknown: Array
    known: Array
    #: For all rows: what the weighted `known` must add up to.
    targets: Array
    n_terms: int


class Odds:
    """The odds at one γ, which balance the first so many known columns."""

    @np.errstate(over="ignore")
    def __init__(self, columns: Columns, shares: Array, gamma: Array, count: int) -> None:
        self.columns, self.shares, self.gamma = columns, shares, gamma
        self._x, self._targets = columns.known[:, :count], columns.targets[:, :count]
        x, own = self._x, shares[columns.seen]
        goal, logs = shares @ self._targets - own @ x, columns.unknown @ gamma
        gap = shares.sum() - own.sum()
        logs = logs - special.logsumexp(logs, b=own / gap)
        # Newton's method also gets to the odds of 0 that a class needs in which all responded.
        for _ in range(_MOST_STEPS):
            self.odds = np.exp(logs)
            #: The share of the sample that each respondent stands in for.
            self.masses = masses = own * self.odds
            hessian = x.T * masses @ x
            self._inverse = np.linalg.inv(hessian + 1e-14 * np.trace(hessian) * np.eye(count))
            step = self._inverse @ (miss := goal - masses @ x)
            if np.abs(miss).max() < 1e-11 * gap:
                return
            moves, share = x @ step, 1.0
            while (
                not own @ np.exp(logs + share * moves) - masses.sum() < share * goal @ step + 1e-13
            ):
                share /= 2
            logs = logs + share * moves
        raise InputError(_UNBALANCED)

    def parts(self, values: Array, targets: Any = 0.0, is_left_out: bool = False) -> Array:
        """Return the rows' influence on weighted sums: what responding adds to it, and the rest.

        `is_left_out` takes each residual from a balance without its row, as the jackknife does.
        """
        weighted = self._x.T * self.masses
        slopes, factors = self._inverse @ (weighted @ values), 1 + self.odds
        if is_left_out:
            factors = factors / kept_share(np.sum(self._x @ self._inverse * weighted.T, axis=1))
        parts = np.array([0 * (rest := self._targets @ slopes - targets), rest])
        parts[0, self.columns.seen] = factors[:, None] * (values - self._x @ slopes)
        return parts

    def imbalance(self, is_left_out: bool = False) -> Array:
        """Return the same for the instruments."""
        _, _, known, targets, count = self.columns
        return self.parts(known[:, count:], targets[:, count:], is_left_out)

    def total(self, parts: Array) -> Array:
        return self.shares @ parts.sum(axis=0)

    def slopes(self, parts: Array) -> Array:
        """Return the derivatives of those sums in γ, one row for each sum."""
        seen, y, *_ = self.columns
        return parts[0, seen].T * (self.masses / (1 + self.odds)) @ y


class ResponseSurvey(Survey):
    """A survey whose respondents are weighted by the inverse of their chance to respond."""

    def __init__(self, base: Survey, columns: Columns) -> None:
        self.base, self.columns, self._base_shares = base, columns, base.table.fold(base.counted)
        (_, self.n_unknown), width = columns.unknown.shape, columns.known.shape[1]
        #: The instruments beyond those needed.
        self.n_extra = width - columns.n_terms - self.n_unknown
        self.fitted = self._at(np.zeros(self.n_unknown))
        self._strength = self._first_stage()
        for _ in range(bool(self.n_unknown) * (1 + bool(self.n_extra))):
            self.fitted = self._at(self._nearest_balance())
        self.final = Odds(columns, self._base_shares, self.fitted.gamma, width)
        shares = np.zeros(len(self._base_shares))
        shares[columns.seen] = self._base_shares[columns.seen] * (1 + self.final.odds)
        super().__init__(base.stages, base.size, partial(constant, shares), base.replicates)

    @property
    def strength(self) -> float:
        """The first stage's F."""
        return self._strength / (self.n_extra + 1)

    @property
    def df(self) -> float:  # type: ignore[override]
        """For quantiles and rare shares. γ's variance is as noisy as one with F/2 of them."""
        return min(super().df, max(self.strength / 2, 1.0))

    def refitted(self, replicate: Reader) -> Reader:
        """Return the shares that the same model gives under a replicate's."""
        return ResponseSurvey(Survey(self.stages, self.size, replicate, None), self.columns).shares

    @property
    def facts(self) -> dict[str, Any]:
        seen = self.columns.seen
        rate = self._base_shares[seen].sum() / self._base_shares.sum()
        own = {"respondents": f"{len(seen):,} ({rate:.1%})"}
        own |= {"instruments' F": f"{self.strength:.1f}"} if self.n_unknown else {}
        return self.base.facts | super().facts | own

    def _at(self, gamma: Array) -> Odds:
        return Odds(self.columns, self._base_shares, gamma, self.columns.n_terms)

    def _sources(
        self, odds: Odds, parts: Array, estimator: Estimator | None = None
    ) -> list[ErrorSource]:
        """Leave the influence to the survey's own design, whose fpc must spare the responding."""
        base, values, shares = self.base, parts.sum(axis=0), self._base_shares
        estimate = 0 * values[0] if estimator is None else estimator.estimate
        own = Estimator(
            estimate, partial(constant, values),
            lambda other: estimate + (base.table.fold(other) - shares) @ values,
            *(estimator or ())[3:],
        )  # fmt: skip
        sources, seen = base.error_sources(own), self.columns.seen
        if (fractions := base.table.fold(base.stages.fractions)[seen]).any():
            scales = shares[seen] * np.sqrt(fractions * odds.odds / (1 + odds.odds))
            sources.append(Replication(scales[:, None] * parts[0, seen], len(seen) - 1))
        return sources

    def covariance(self, odds: Odds, parts: Array) -> Array:
        if not (width := parts.shape[2]):
            return np.empty((0, 0))
        return total_variance(self._sources(odds, parts), np.eye(width), None).plain

    def _whitening(self, odds: Odds, parts: Array) -> Array:
        values, vectors = np.linalg.eigh(self.covariance(odds, parts))
        is_kept = values > 1e-12 * values.max(initial=0)
        return (vectors[:, is_kept] / np.sqrt(values[is_kept])).T

    def _first_stage(self) -> float:
        """Return Wald's statistic for the instruments' hold on γ, in its weakest direction."""
        if not self.n_unknown:
            return np.inf
        odds, parts, seen = self.fitted, self.fitted.imbalance(), self.columns.seen
        axis = np.linalg.svd(slopes := odds.slopes(parts))[2][-1]
        parts[0, seen] *= (self.columns.unknown @ axis * odds.odds / (1 + odds.odds))[:, None]
        parts[1] = 0.0
        return float(np.sum((self._whitening(odds, parts) @ slopes @ axis) ** 2))

    def _nearest_balance(self) -> Array:
        """Take a step of the generalized method of moments, from the last estimate."""
        from scipy.optimize import least_squares

        white = self._whitening(self.fitted, self.fitted.imbalance())

        def misses(gamma: Array) -> Array:
            return white @ (odds := self._at(gamma)).total(odds.imbalance())

        def slopes(gamma: Array) -> Array:
            return white @ (odds := self._at(gamma)).slopes(odds.imbalance())

        return least_squares(misses, self.fitted.gamma, slopes, (-_STEEPEST, _STEEPEST), "dogbox").x

    def misfit(self, odds: Odds) -> float:
        """Return Anderson and Rubin's statistic for a γ, which holds however weak z is."""
        white = self._whitening(odds, odds.imbalance(is_left_out=True))
        return float(np.sum((white @ odds.total(odds.imbalance())) ** 2))

    @cached_property
    def _gamma(self) -> tuple[Array, Array, Array]:
        """The rows' influence on γ, with the axes of its error and their standard errors."""
        white = self._whitening(self.fitted, parts := self.fitted.imbalance())
        left, sizes, axes = np.linalg.svd(white @ self.fitted.slopes(parts), full_matrices=False)
        # Where the slope vanishes, γ still cannot move the nonrespondents out of the range of y.
        y, masses = self.columns.unknown @ axes.T, self.fitted.masses
        centred = y - np.average(y, axis=0, weights=masses)
        least = 2 * np.average(centred**2, axis=0, weights=masses) / np.ptp(y, axis=0)
        errors = 1 / np.maximum(sizes, np.maximum(least, 1 / _STEEPEST))
        return -parts @ white.T @ (left * errors) @ axes, axes, errors

    @cached_property
    def paths(self) -> list[list[tuple[Odds, float]]]:
        """From the estimate out to each first rejected γ: the odds, and the statistic's rise."""
        lowest, (_, axes, errors) = self.misfit(self.fitted), self._gamma
        paths = []
        for step in np.kron(axes * np.minimum(errors, 0.5)[:, None], [[-0.7], [0.7]]):
            path = [(self.fitted, 0.0)]
            while path[-1][1] < self.critical and np.abs(path[-1][0].gamma).max() < 1.5 * _STEEPEST:
                odds = self._at(path[-1][0].gamma + step * 1.3 ** (len(path) - 1))
                path.append((odds, max(self.misfit(odds) - lowest, 0.0)))
            paths.append(path)
        return paths

    @cached_property
    def critical(self) -> float:
        """Moreira's critical value, which grows with the number of weak instruments."""
        most = ChiSquare(self.n_extra + 1).critical(_LEVEL)
        law = Conditional(ChiSquare(1), self.n_extra, self._strength)
        return min(law.critical(_LEVEL), most) if self.n_extra else most

    def error_sources(self, estimator: Estimator) -> list[ErrorSource]:
        values = to_dense(self.table.fold(estimator.influence))[self.columns.seen]
        parts = self.final.parts(values)
        if not self.n_unknown:
            return self._sources(self.final, parts, estimator)
        parts = parts + self._gamma[0] @ self.final.slopes(parts).T
        sources = self._sources(self.final, parts, estimator)
        return [*sources, _AlongPaths(self, values, sources)]


@dataclass(eq=False)
class _AlongPaths(ErrorSource):
    """What the linearization misses of an estimate's error, since γ's effect on it bends.

    At each γ that the instruments accept, the estimate has a value and an error of its own. The
    variance is made to grow so that a 95% interval reaches as far as those do.
    """

    survey: ResponseSurvey
    #: The respondents' influence values, and the sources that are linear in them.
    values: Array
    linear: list[ErrorSource]

    df = np.inf

    def spread(self, loading: Array, factors: Any) -> tuple[Array, Covariance]:
        zero = np.zeros((len(loading),) * 2)
        return zero, Covariance(zero, np.full(len(loading), np.inf))

    def _given(self, odds: Odds) -> tuple[Array, Array]:
        """Return the estimates' move and covariance at a γ, given the instruments' imbalance."""
        survey, both = self.survey, [odds.parts(self.values, 0.0, True), odds.imbalance(True)]
        joint, p = survey.covariance(odds, np.concatenate(both, axis=2)), self.values.shape[1]
        slopes = np.linalg.pinv(joint[p:, p:], hermitian=True) @ joint[p:, :p]
        move = (odds.masses - survey.final.masses) @ self.values
        return move - odds.total(odds.imbalance()) @ slopes, joint[:p, :p] - joint[:p, p:] @ slopes

    @cached_property
    def _knots(self) -> list[list[tuple[float, Array, Array]]]:
        return [[(rise, *self._given(odds)) for odds, rise in path] for path in self.survey.paths]

    def growth(self, loading: Array) -> Array:
        reach, between = np.zeros((2, len(loading))), np.linspace(0, 1, 21)[:, None, None]
        for path in self._knots:
            knots = np.array([
                np.broadcast_arrays(rise**0.5, loading @ move, (loading @ own * loading).sum(1))
                for rise, move, own in path
            ]).swapaxes(0, 1)[:, None]  # fmt: skip
            roots, moves, variances = knots[:, :, :-1] + between * np.diff(knots, axis=2)
            room = self.survey.critical - roots**2
            ends = np.array([-moves, moves]) + np.sqrt(np.abs(room * variances))
            reach = np.maximum(reach, np.where(room > 0, ends, 0.0).max(axis=(1, 2)))
        plain = np.diagonal(total_variance(self.linear, loading, None).plain)
        excess = (reach / special.ndtri(_LEVEL / 2)) ** 2 - plain
        return np.maximum(excess, 0.0) / np.maximum(reach, 1e-300)

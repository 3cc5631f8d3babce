"""Penalties: conjugate pairs (h, h*) that relax the moment conditions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.program.builtin import BuiltIn

if TYPE_CHECKING:
    from elinfer.program.rows import Rows


class Penalty(ABC):
    """A convex function h, subtracted from the dual's mean, and its conjugate h*.

    Subclass it to define your own; the program is then solved with cvxpy. The built-in penalties
    cannot be subclassed.

    Examples
    --------
    >>> import cvxpy as cp, elinfer
    >>> class Tolerances(elinfer.Penalty):
    ...     def __init__(self, widths): self.widths = widths
    ...     def dual_expression(self, multiplier): return cp.abs(multiplier) @ self.widths
    ...     def primal_expression(self, moment): return 0, [cp.abs(moment) <= self.widths]
    >>> rows = [[1.0, 2.0], [-1.0, 1.0], [2.0, -1.0]]
    >>> round(elinfer.solve(rows, penalty=Tolerances([0.1, 0.5])).statistic, 3)
    0.921
    """

    #: Whether the penalty is defined on probabilities, whatever `probability` says.
    needs_probability: ClassVar[bool] = False

    @abstractmethod
    def dual_expression(self, multiplier: Any) -> Any:
        """Return h(λ) for a cvxpy vector λ."""

    @abstractmethod
    def primal_expression(self, moment: Any) -> tuple[Any, list[Any]]:
        """Return h*(−m) for a cvxpy vector m, as a cost and a list of constraints."""

    @property
    def quadratic_form(self) -> Any:
        """R, if h(λ) = λ′Rλ/2 with R known: a number, a diagonal or a matrix. Otherwise None."""
        return None

    @property
    def elastic_net(self) -> tuple[float, float] | None:
        """τ and ρ, if h(λ) = τ‖λ‖₁ + ρ‖λ‖²/2 with τ above zero. Otherwise None."""
        return None

    def resolve(self, rows: "Rows") -> "Penalty | None":
        """Fix whatever depends on the data. None means that the penalty is zero."""
        return self

    def costs(self, multiplier: Array, moment: Array) -> tuple[float, float, float]:
        """Return h(λ), the primal cost of the moments, and by how much they break a constraint."""
        import cvxpy as cp

        cost, constraints = self.primal_expression(cp.Constant(moment))
        excess = max((np.max(constraint.violation()) for constraint in constraints), default=0.0)
        dual_cost = self.dual_expression(cp.Constant(multiplier))
        return float(dual_cost.value), float(getattr(cost, "value", cost)), float(excess)


@dataclass(frozen=True)
class _Parametric(Penalty, BuiltIn):
    """A penalty whose parameters are numbers that are not negative."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if (
                np.ndim(value)
                or np.asarray(value).dtype.kind not in "biuf"
                or not 0 <= value < math.inf
            ):
                raise InputError(
                    f"{type(self).__name__}: {field.name} must be a finite number "
                    f"that is not negative, got {value!r}"
                )


@dataclass(frozen=True, eq=False)
class Ridge(Penalty, BuiltIn):
    """The quadratic penalty ρ‖λ‖²/2, or λ′Rλ/2.

    Parameters
    ----------
    rho : float, vector or matrix, optional
        ρ, the diagonal of R, or R itself (positive definite). By default it is Ledoit and Wolf's
        choice, which is infinite for data that look spherical; the statistic is then 0.
    centred : bool
        Compute Ledoit and Wolf's ρ on centred rows, so that it does not move with the hypothesis.

    References
    ----------
    Issouani, Bertail, Dumont and Zetlaoui, *Penalized generalized empirical likelihood in high
    dimension: application to POS-tagging*.

    Examples
    --------
    >>> import elinfer
    >>> rows = [[1.0, 2.0, 0.0], [-1.0, 1.0, 3.0]]
    >>> round(elinfer.solve(rows, divergence="chi2", penalty=elinfer.Ridge(1.0)).statistic, 4)
    1.6
    """

    rho: Any = None
    centred: bool = True

    def __post_init__(self) -> None:
        if self.rho is None:
            return
        rho = np.array(self.rho, dtype=float)
        if rho.ndim == 0:
            is_valid = bool(rho >= 0)
        elif rho.ndim == 1:
            is_valid = bool(np.all((rho > 0) & np.isfinite(rho)))
        else:
            is_valid = _is_positive_definite(rho)
        if not is_valid:
            raise InputError(
                "Ridge: rho must be a number that is not negative, a vector of positive numbers, "
                "or a symmetric positive definite matrix"
            )
        object.__setattr__(self, "rho", float(rho) if rho.ndim == 0 else rho)

    def __repr__(self) -> str:
        if self.rho is None:
            return "Ridge()" if self.centred else "Ridge(centred=False)"
        shape = "×".join(map(str, np.shape(self.rho)))
        return f"Ridge(<{shape} values>)" if shape else f"Ridge({self.rho:.6g})"

    @property
    def quadratic_form(self) -> Any:
        return self.rho

    def resolve(self, rows: "Rows") -> "Ridge | None":
        if self.rho is None:
            return Ridge(rows.ledoit_wolf(self.centred)).resolve(rows)
        if np.ndim(self.rho) == 0:
            return self if self.rho > 0 else None
        if len(self.rho) != rows.n_columns:
            raise InputError(f"Ridge: rho has size {len(self.rho)} for {rows.n_columns} columns")
        return self

    def costs(self, multiplier: Array, moment: Array) -> tuple[float, float, float]:
        rho = self.rho
        if np.ndim(rho) == 2:
            return multiplier @ rho @ multiplier / 2, moment @ np.linalg.solve(rho, moment) / 2, 0.0
        if np.all(np.isinf(rho)):
            return 0.0, 0.0, 0.0
        return multiplier @ (rho * multiplier) / 2, moment @ (moment / rho) / 2, 0.0

    def _root(self) -> Any:
        return np.linalg.cholesky(self.rho) if np.ndim(self.rho) == 2 else np.sqrt(self.rho)

    def dual_expression(self, multiplier: Any) -> Any:
        return _half_squared_norm(self._root().T, multiplier)

    def primal_expression(self, moment: Any) -> tuple[Any, list[Any]]:
        root = self._root()
        return _half_squared_norm(np.linalg.inv(root) if root.ndim == 2 else 1 / root, moment), []


def _half_squared_norm(factor: Any, vector: Any) -> Any:
    import cvxpy as cp

    return cp.sum_squares(factor @ vector if factor.ndim == 2 else cp.multiply(factor, vector)) / 2


def _is_positive_definite(matrix: Any) -> bool:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        return False
    if not np.all(np.diagonal(matrix) > 0):
        return False
    scale = np.sqrt(np.diagonal(matrix))
    unit = matrix / scale / scale[:, None]
    return bool(np.allclose(unit, unit.T) and np.linalg.eigvalsh(unit)[0] > 1e-12)


@dataclass(frozen=True)
class _Norm(_Parametric):
    """A norm of λ, which holds the moments in a ball of the dual norm."""

    orders: ClassVar[tuple[Any, Any]]

    @property
    def _radius(self) -> float:
        return float(getattr(self, fields(self)[0].name))

    def resolve(self, rows: "Rows") -> Penalty | None:
        return self if self._radius > 0 else None

    def dual_expression(self, multiplier: Any) -> Any:
        import cvxpy as cp

        return cp.norm(self._radius * multiplier, self.orders[0])

    def primal_expression(self, moment: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        return 0, [cp.norm(moment / self._radius, self.orders[1]) <= 1]


@dataclass(frozen=True)
class Margin(_Norm):
    """The penalty δ‖λ‖₂: the moments may miss zero by δ in Euclidean norm.

    Examples
    --------
    >>> import elinfer
    >>> round(elinfer.solve([1.0, 2.0, 3.0], penalty=elinfer.Margin(2.5)).statistic, 6)
    0.0
    """

    delta: float
    orders = (2, 2)


@dataclass(frozen=True)
class Lasso(_Norm):
    """The penalty τ‖λ‖₁, Shi's relaxed EL: each moment may miss zero by τ.

    References
    ----------
    Shi, *Econometric estimation with high-dimensional moment equalities*.

    Examples
    --------
    >>> import elinfer
    >>> rows = [[1.0, 2.0], [-1.0, 1.0], [2.0, -1.0]]
    >>> round(float(elinfer.solve(rows, penalty=elinfer.Lasso(0.25)).moment.max()), 4)
    0.25
    """

    tau: float
    orders = (1, "inf")

    @property
    def elastic_net(self) -> tuple[float, float]:
        return self.tau, 0.0

    def costs(self, multiplier: Array, moment: Array) -> tuple[float, float, float]:
        excess = np.abs(moment).max(initial=self.tau) / self.tau - 1
        return self.tau * np.abs(multiplier).sum(), 0.0, excess


@dataclass(frozen=True)
class LInf(_Norm):
    """The penalty τ‖λ‖∞: the moments' absolute misses may add up to τ.

    Examples
    --------
    >>> import elinfer
    >>> rows = [[1.0, 2.0], [-1.0, 1.0], [2.0, -1.0]]
    >>> round(float(abs(elinfer.solve(rows, penalty=elinfer.LInf(0.25)).moment).sum()), 4)
    0.25
    """

    tau: float
    orders = ("inf", 1)


@dataclass(frozen=True)
class ElasticNet(_Parametric):
    """The penalty τ‖λ‖₁ + ρ‖λ‖²/2: misses up to τ are free, and the excess costs its square.

    Examples
    --------
    >>> import elinfer
    >>> rows = [[1.0, 2.0], [-1.0, 1.0], [2.0, -1.0]]
    >>> elinfer.solve(rows, penalty=elinfer.ElasticNet(0.1, 0.5)).status
    Status.OPTIMAL
    """

    tau: float
    rho: float

    def resolve(self, rows: "Rows") -> Penalty | None:
        if self.tau == 0:
            return Ridge(self.rho).resolve(rows)
        return self if self.rho > 0 else Lasso(self.tau)

    @property
    def elastic_net(self) -> tuple[float, float]:
        return self.tau, self.rho

    def costs(self, multiplier: Array, moment: Array) -> tuple[float, float, float]:
        excess = np.maximum(np.abs(moment) - self.tau, 0.0)
        dual_cost, cost, _ = Ridge(self.rho).costs(multiplier, excess)
        return dual_cost + self.tau * np.abs(multiplier).sum(), cost, 0.0

    def dual_expression(self, multiplier: Any) -> Any:
        parts = Lasso(self.tau), Ridge(self.rho)
        return sum(part.dual_expression(multiplier) for part in parts)

    def primal_expression(self, moment: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        unit = math.sqrt(self.rho)
        return cp.sum_squares(cp.pos(cp.abs(moment / unit) - self.tau / unit)) / 2, []


@dataclass(frozen=True)
class _DataRidge(_Parametric):
    """A ridge on probabilities whose matrix comes from the data."""

    needs_probability = True

    def dual_expression(self, multiplier: Any) -> Any:
        raise TypeError("resolve this penalty on the rows first")

    def primal_expression(self, moment: Any) -> tuple[Any, list[Any]]:
        raise TypeError("resolve this penalty on the rows first")


@dataclass(frozen=True)
class Bartolucci(_DataRidge):
    """A ridge with R = h²V on probabilities, V being the centred covariance.

    References
    ----------
    Bartolucci, *A penalized version of the empirical likelihood ratio for the population mean*.

    Examples
    --------
    >>> import elinfer
    >>> solution = elinfer.solve([1.0, 2.0, 4.0], penalty=elinfer.Bartolucci(1.0))
    >>> round(float(solution.weights.sum()), 8)
    1.0
    """

    h: float

    def resolve(self, rows: "Rows") -> Penalty | None:
        if self.h == 0:
            return None
        if rows.n_columns < rows.n_rows:
            covariance = rows.centred().second_moment()
            if _is_positive_definite(covariance):
                return Ridge(self.h**2 * covariance)
        raise InputError(
            "Bartolucci's penalty needs an invertible covariance, and this one is singular; "
            "use Ridge or LahiriMukhopadhyay"
        )


@dataclass(frozen=True)
class LahiriMukhopadhyay(_DataRidge):
    """A ridge with R = n·diag(s²)/(2k) on probabilities, s² being the variances.

    References
    ----------
    Lahiri and Mukhopadhyay, *A penalized empirical likelihood method in high dimensions*.

    Examples
    --------
    >>> import elinfer
    >>> rows = [[1.0, 20.0, 0.0], [-1.0, 10.0, 3.0]]
    >>> elinfer.solve(rows, penalty=elinfer.LahiriMukhopadhyay(0.5)).status
    Status.OPTIMAL
    """

    k: float

    def resolve(self, rows: "Rows") -> Penalty:
        if self.k == 0:
            return Ridge(math.inf)
        means = rows.mean()
        variances = rows.shifted(means).mean_squares()
        if (constant := np.flatnonzero(variances <= (1e-14 * means) ** 2)).size:
            raise InputError(
                f"LahiriMukhopadhyay divides by each variance, and column {constant[0]} is constant"
            )
        return Ridge(rows.total * variances / (2 * self.k))


def as_penalty(choice: Any) -> Penalty | None:
    if choice is None or isinstance(choice, Penalty):
        return choice
    raise TypeError(f"penalty must be None or an object such as elinfer.Ridge(), got {choice!r}")

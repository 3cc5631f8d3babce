"""Common generators of data, whose true mean is known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from elinfer.errors import InputError, check_count
from elinfer.resources import require_memory
from elinfer.simulation.dependence import Dependence, dependence

RandomShift = Callable[[Generator, int], np.ndarray]
Innovations = Callable[[Generator, tuple[int, int]], np.ndarray]


@dataclass(frozen=True, eq=False)
class Sampler:
    """A generator of independent rows: call it with a NumPy ``Generator``.

    Attributes
    ----------
    name : str
        The law of the entries.
    n, d : int
        The shape of a sample. With ``d=None`` a sample is a vector.
    truth : float, ndarray or None
        The true mean, or None if it is drawn anew for each sample.

    Examples
    --------
    >>> import numpy as np
    >>> from elinfer.simulation import normal
    >>> generate = normal(30, 2, shift=[0, 1])
    >>> generate(np.random.default_rng(0)).shape, generate.truth
    ((30, 2), array([0., 1.]))
    """

    name: str
    n: int
    d: int | None
    truth: Any
    _draw: Callable[[Generator], np.ndarray] = field(repr=False)

    def __call__(self, rng: Generator | int | None = None) -> np.ndarray:
        rows = self._draw(np.random.default_rng(rng))
        return rows[:, 0] if self.d is None else rows


def normal(
    n: int,
    d: int | None = None,
    *,
    covariance: str | ArrayLike = "independent",
    correlation: float | None = None,
    shift: ArrayLike | RandomShift = 0.0,
    scale: ArrayLike = 1.0,
) -> Sampler:
    """Generate normal rows, ``shift + scale * noise``.

    Parameters
    ----------
    n, d : int
        Rows and columns. Without `d`, a sample is a vector.
    covariance : {"independent", "ar", "factor"} or d×d array
        The covariance of the noise. Columns j and k have the correlation ``r ** abs(j - k)``
        with ``"ar"``, and ``r`` with ``"factor"``. Neither forms a d×d matrix.
    correlation : float, optional
        The r above: by default 0.7 for ``"ar"`` and 0.5 for ``"factor"``.
    shift : float, array of length d, or callable
        The true mean. A callable ``shift(rng, d)``, such as `random_direction`, draws a new
        one for each sample.
    scale : float or array of length d
        Multiplies the noise of each column.

    Returns
    -------
    Sampler

    Examples
    --------
    >>> import numpy as np
    >>> from elinfer.simulation import normal
    >>> x = normal(100_000, 3, covariance="ar", correlation=0.5)(rng=0)
    >>> np.corrcoef(x.T)[0].round(2)
    array([1.  , 0.5 , 0.25])
    """
    return _continuous("normal", _normal, n, d, covariance, correlation, shift, scale)


def student_t(n: int, d: int | None = None, *, df: float = 5, **options: Any) -> Sampler:
    """Generate heavy-tailed rows, from t variables scaled to unit variance.

    `df` must exceed 2. The other arguments are those of `normal`.

    Examples
    --------
    >>> from elinfer.simulation import student_t
    >>> float(student_t(100_000, df=8)(rng=0).std().round(1))
    1.0
    """
    if not 2 < df < np.inf:
        raise InputError(f"df must be finite and above 2, for a finite variance, not {df}")
    return _continuous(f"t({df:g})", partial(_student_t, df), n, d, **options)


def exponential(n: int, d: int | None = None, **options: Any) -> Sampler:
    """Generate skewed rows, from exponential variables less their mean.

    The arguments are those of `normal`.

    Examples
    --------
    >>> from elinfer.simulation import exponential
    >>> bool(exponential(1000, shift=1)(rng=0).min() > 0)
    True
    """
    return _continuous("exponential", _exponential, n, d, **options)


def lognormal(n: int, d: int | None = None, *, sigma: float = 1, **options: Any) -> Sampler:
    """Generate very skewed rows, from lognormal variables scaled to mean 0 and variance 1.

    `sigma` is the standard deviation of the logarithm. The other arguments are those of `normal`.

    Examples
    --------
    >>> from elinfer.simulation import lognormal
    >>> lognormal(50, 4, covariance="factor")(rng=0).shape
    (50, 4)
    """
    if not 0 < sigma <= 10:
        raise InputError(f"sigma must be above 0 and at most 10, not {sigma}")
    return _continuous("lognormal", partial(_lognormal, sigma), n, d, **options)


def bernoulli(
    n: int,
    d: int | None = None,
    *,
    p: ArrayLike = 0.5,
    covariance: str | ArrayLike = "independent",
    correlation: float | None = None,
) -> Sampler:
    """Generate rows of zeros and ones, with the true mean `p`: one number, or one a column.

    An entry is 1 where a normal variable falls below its quantile `p`. `covariance` and
    `correlation` describe those variables, as in `normal`; the zeros and ones correlate less.

    Examples
    --------
    >>> from elinfer.simulation import bernoulli
    >>> bernoulli(100_000, 2, p=[0.1, 0.5], covariance="ar")(rng=0).mean(axis=0).round(2)
    array([0.1, 0.5])
    """
    from scipy.special import ndtri

    latent = normal(n, d, covariance=covariance, correlation=correlation)
    chances = _per_column(p, "p", d)
    if ((chances < 0) | (chances > 1)).any():
        raise InputError("p must lie between 0 and 1")
    thresholds = ndtri(chances)
    if not isinstance(covariance, str):
        thresholds = thresholds * np.sqrt(np.diag(np.asarray(covariance, dtype=float)))
    return Sampler("0/1", n, d, _truth(chances, d), partial(_below, latent._draw, thresholds))


def random_direction(length: float) -> RandomShift:
    """Return a `shift` of the given Euclidean length, whose direction is new in each sample.

    Examples
    --------
    >>> import numpy as np
    >>> from elinfer.simulation import normal, random_direction
    >>> x = normal(10_000, 5, shift=random_direction(2.0))(rng=0)
    >>> float(np.linalg.norm(x.mean(axis=0)).round(1))
    2.0
    """
    if not 0 <= length < np.inf:
        raise InputError(f"length must be finite and not negative, not {length}")
    return partial(_on_sphere, length)


@dataclass(frozen=True)
class TwoSamples:
    """A generator of two independent samples. See `two_samples`."""

    first: Callable[[Generator], Any]
    second: Callable[[Generator], Any]

    @property
    def truth(self) -> Any:
        """The first mean less the second, or None if either is unknown."""
        first, second = (getattr(part, "truth", None) for part in (self.first, self.second))
        return None if first is None or second is None else first - second

    def __call__(self, rng: Generator | int | None = None) -> tuple[Any, Any]:
        rng = np.random.default_rng(rng)
        return self.first(rng), self.second(rng)


def two_samples(
    first: Callable[[Generator], Any], second: Callable[[Generator], Any]
) -> TwoSamples:
    """Generate a pair of independent samples, for procedures that take ``(x, y)``.

    Examples
    --------
    >>> from elinfer.simulation import exponential, normal, two_samples
    >>> generate = two_samples(normal(20, shift=1), exponential(50, scale=3))
    >>> [len(sample) for sample in generate(rng=0)], generate.truth
    ([20, 50], 1.0)
    """
    if isinstance(first, Sampler) and isinstance(second, Sampler) and first.d != second.d:
        raise InputError(f"the samples must have the same d, not {first.d} and {second.d}")
    return TwoSamples(first, second)


def _continuous(
    name: str,
    innovations: Innovations,
    n: int,
    d: int | None,
    covariance: str | ArrayLike = "independent",
    correlation: float | None = None,
    shift: ArrayLike | RandomShift = 0.0,
    scale: ArrayLike = 1.0,
) -> Sampler:
    shape = check_count("n", n), 1 if d is None else check_count("d", d)
    require_memory(*shape, "a sample")
    centre = shift if callable(shift) else _per_column(shift, "shift", d)
    correlate = dependence(covariance, correlation, shape[1])
    draw = partial(_draw, innovations, correlate, shape, centre, _per_column(scale, "scale", d))
    return Sampler(name, n, d, None if callable(centre) else _truth(centre, d), draw)


def _draw(
    innovations: Innovations,
    correlate: Dependence,
    shape: tuple[int, int],
    shift: np.ndarray | RandomShift,
    scale: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    rows = correlate(partial(innovations, rng), *shape)
    rows *= scale
    # Drawn last, so that samplers which differ only in their shift share their noise.
    rows += shift(rng, shape[1]) if callable(shift) else shift
    return rows


def _per_column(value: ArrayLike, name: str, d: int | None) -> np.ndarray:
    values = np.asarray(value, dtype=float)
    if values.ndim > 1 or values.size not in (1, d):
        raise InputError(f"{name} has shape {values.shape}, but the data have {d or 1} columns")
    if not np.isfinite(values).all():
        raise InputError(f"{name} must be finite")
    return np.broadcast_to(values, d or 1).copy()


def _truth(means: np.ndarray, d: int | None) -> Any:
    return float(means[0]) if d is None else means.copy()


def _normal(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.standard_normal(shape)


def _student_t(df: float, rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.standard_t(df, shape) * np.sqrt((df - 2) / df)


def _exponential(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.standard_exponential(shape) - 1


def _lognormal(sigma: float, rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    return np.expm1(rng.normal(-(sigma**2) / 2, sigma, shape)) / np.sqrt(np.expm1(sigma**2))


def _below(
    latent: Callable[[Generator], np.ndarray], thresholds: np.ndarray, rng: Generator
) -> np.ndarray:
    return (latent(rng) < thresholds).astype(float)


def _on_sphere(length: float, rng: Generator, d: int) -> np.ndarray:
    direction = rng.standard_normal(d)
    return direction * (length / np.linalg.norm(direction))

"""The null distributions of the tests with kernels, whose forms are all resampled together."""

from abc import abstractmethod

import numpy as np

from elinfer.arrays import Array, Matrix
from elinfer.inference.calibrations.resampling import Resampling, resample
from elinfer.inference.kernels.profile import KernelProfile
from elinfer.inference.kernels.signals import ENOUGH_UNITS, Membership
from elinfer.inference.laws import Resampled
from elinfer.inference.profile import Profile
from elinfer.resources import require_memory


class Combined(Resampled):
    """The law of the evidence of several forms: the weighted sum of their inverse p-values.

    `forms` has a column for each. Its first row is the data's, and the others are resamples.
    """

    def __init__(self, forms: Array, weights: Array) -> None:
        pvalues = np.array([_shares_as_large(each) for each in forms.T])
        evidence = np.sum(weights[:, None] / pvalues, axis=0)
        super().__init__(evidence[1:])
        #: The data's evidence, and their p-value by each form.
        self.observed, self.pvalues = float(evidence[0]), pvalues[:, 0].tolist()


def _shares_as_large(values: Array) -> Array:
    """Return the share of the values that reach each one. Rounding does not break a tie."""
    below = np.searchsorted(np.sort(values), values - 1e-9 * (1 + values))
    return (len(values) - below) / len(values)


class Multipliers(Resampling):
    """Resampling that multiplies each unit's conditions by a random number."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, profile: KernelProfile, count: int) -> Matrix:
        """Return `count` rows of multipliers for the units."""

    def law(self, profile: Profile) -> Combined:
        assert isinstance(profile, KernelProfile)
        require_memory(self.n_resamples, len(profile.forms), "resampling", copies=4)
        batches = resample(
            lambda rng, count: profile.resampled(self.draw(rng, profile, count)),
            self.n_resamples, min(profile.signal.n_units, 2 * ENOUGH_UNITS), profile.options,
        )  # fmt: skip
        weights = np.array([form.weight for form in profile.forms])
        return Combined(np.vstack([profile.observed, *batches]), weights)


class Permutation(Multipliers):
    """Choose anew which units make up the smaller sample."""

    name = "permutation"

    def draw(self, rng: np.random.Generator, profile: KernelProfile, count: int) -> Matrix:
        from scipy.sparse import csr_array

        signal = profile.signal
        assert isinstance(signal, Membership)
        units, drawn = signal.n_units, signal.n_drawn
        picks = np.ravel([rng.choice(units, drawn, replace=False) for _ in range(count)])
        values = np.full(len(picks), signal.multiplier)
        return csr_array((values, picks, drawn * np.arange(count + 1)), (count, units))


class WildBootstrap(Multipliers):
    """Give each unit a random sign."""

    name = "wild bootstrap"

    def draw(self, rng: np.random.Generator, profile: KernelProfile, count: int) -> Matrix:
        return rng.choice([-1.0, 1.0], (count, profile.signal.n_units))

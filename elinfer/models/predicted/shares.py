"""Means within known limits, such as shares, with the mean of the predictions as their margin."""

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sample import Sample
from elinfer.inference.options import Options
from elinfer.inference.proportions.shares import carrying_df
from elinfer.inference.support.profile import Supported, SupportProfile
from elinfer.inference.support.tilting import Slacks
from elinfer.models.means.support import between
from elinfer.models.predicted.labels import UNSEEN, Predicted


class Control:
    """A column that every row has. Its mean and its limits are those of all rows."""

    def __init__(self, values: Array, sample: Sample, predicted: Predicted, options: Options):
        self.sample, self.predicted, self.options = sample, predicted, options
        mean, low, high = values.mean(), values.min(), values.max()
        self._own = values[predicted.labelled]
        self._slacks = between(self._own, mean, low, high) if low < mean < high else ()
        #: Each unit's term in the error of the mean, and their variance.
        self._terms = predicted.unit_sums((values - mean)[None] / len(values))[0]
        self._variance = self._terms @ self._terms
        #: The labelled rows' weights, which meet the mean.
        self.weights = Slacks(np.ones(len(self._own)), *self._slacks).ratios

    def _regress(self, labels: Array) -> tuple[float, Array]:
        """Return the slope of the labels on the column, and their residuals."""
        x, y = self._own - self._own.mean(), labels - labels.mean()
        slope = x @ y / (x @ x) if np.ptp(x) > 0 else 0.0
        return slope, y - slope * x

    def design_effect(self, labels: Array) -> float:
        """Return Korn and Graubard's number of labels that are worth one independent label."""
        if (codes := self.sample.clusters) is None:
            return 1.0
        (slope, residuals), sizes, n = self._regress(labels), np.bincount(codes), len(codes)
        if residuals @ residuals < 1e-12 * np.ptp(labels) ** 2:
            slope, residuals = 0.0, labels - labels.mean()  # Errors would cluster as labels do.
        sums, df = np.bincount(codes, residuals), carrying_df(sizes.sum(), sizes @ sizes)
        shared = self._terms[np.unique(self.predicted.rows.clusters[self.predicted.labelled])]  # type: ignore[index]
        variance = sums @ sums * (1 + 1 / df) + 2 * n * slope * (sums @ shared)
        effect = max(variance / (residuals @ residuals + 1e-300), 1.0)
        return float(min(effect * (special.stdtrit(df, 0.975) / special.ndtri(0.975)) ** 2, n / 2))

    def profile(self, labels: Array, limits: Array, design_effect: float) -> SupportProfile:
        """Return that of the labels' mean. A second sample stands for the margin's error."""
        slacks = Slacks(np.full(len(labels), 1 / design_effect), *self._slacks)
        slope, count = self._regress(labels)[0], len(self.predicted.rows.matrix)
        ends = np.array([[-1.0, 1.0]]) * abs(slope) * np.sqrt(count * self._variance)
        own = Supported(labels[None], slacks, limits, np.eye(1))
        margin = Supported(ends, Slacks(np.full(2, count / 2)), ends, np.eye(1))
        return SupportProfile([own, margin], self.options, is_estimated=True)

    def facts(self, labels: Array) -> dict[str, str]:
        """Say what the labels are worth, even if they have yet to show a disagreement."""
        (slope, residuals), n = self._regress(labels), len(labels)
        labelled = self.predicted._replace(rows=self.sample)
        alone, left = np.sum(
            labelled.unit_sums(np.array([labels - labels.mean(), residuals])) ** 2, axis=1
        )
        least = min(UNSEEN * np.diff(np.unique(labels)).min(initial=np.ptp(labels)) ** 2, alone)
        both = max(left + (n * slope) ** 2 * self._variance, least)
        return self.predicted.facts(np.array([alone / both if both else 1.0]))

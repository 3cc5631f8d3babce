"""Blaker's exact test of one proportion, and the interval that inverts it."""

from bisect import bisect_right
from typing import NamedTuple

from scipy import special

from elinfer.inference.crossings import root_between


class Count(NamedTuple):
    """Events in independent trials. Risks above the estimate are those of the mirrored count."""

    events: int
    trials: int

    @property
    def mirrored(self) -> "Count":
        return Count(self.trials - self.events, self.trials)

    def tail(self, risk: float) -> float:
        """Return the chance of this many events or more."""
        events, trials = self
        return float(special.betainc(events, trials - events + 1, risk)) if events else 1.0

    def bound(self, alpha: float) -> float:
        """Return Clopper and Pearson's lower bound: the risk whose tail is alpha."""
        events, trials = self
        return float(special.betaincinv(events, trials - events + 1, alpha)) if events else 0.0

    def pvalue(self, risk: float) -> float:
        """Return the largest of Blaker's p-values from here outwards, so that none ever rises."""
        if risk > self.events / self.trials:
            return self.mirrored._pvalue_below(1 - risk)
        return self._pvalue_below(risk)

    def _pvalue_below(self, risk: float) -> float:
        if not (tail := self.tail(risk)) or not (k := self._opposite(risk)):
            return tail
        peak = 2 * self.tail(self._balanced(k, 0.0, risk))
        return min(max(tail + self._fewer(k, risk), peak), 1.0)

    def lower_end(self, alpha: float) -> float:
        """Return the risk up to which `pvalue` is at most alpha."""
        if not self.events:
            return 0.0
        start, estimate = self.bound(alpha / 2), self.events / self.trials
        k = self._opposite(start)
        jump = self._balanced(k + 1, start, estimate)
        return root_between(lambda p: self.tail(p) + self._fewer(k, p) - alpha, start, jump)

    def _fewer(self, k: int, risk: float) -> float:
        """Return the chance of fewer than k events."""
        return float(special.betaincc(k, self.trials - k + 1, risk)) if k else 0.0

    def _opposite(self, risk: float) -> int:
        """Return how many of the lowest counts are together no likelier than the tail."""
        counts = range(1, self.events + 1)
        return bisect_right(counts, self.tail(risk), key=lambda k: self._fewer(k, risk))

    def _balanced(self, k: int, low: float, high: float) -> float:
        """Return the risk at which fewer than k events are as likely as the tail."""
        return root_between(lambda p: self.tail(p) - self._fewer(k, p), low, high)

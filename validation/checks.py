"""One measured value against its claim, and the verdict on it."""

import math
from dataclasses import dataclass, replace

from scipy import stats

# The chance that a check fails on one side although its claim is true.
FALSE_ALARM = 0.001
STANDARD_ERRORS = float(stats.norm.isf(FALSE_ALARM))

Range = tuple[float, float]


@dataclass(frozen=True)
class Check:
    """A measured value, the range claimed for it, and the range that is accepted.

    That is the claim widened by the Monte Carlo error. A negative control has to fall outside
    it. A known failure has a `reason`, and accepts only values near the recorded one.
    """

    label: str
    value: float
    claim: Range
    accepted: Range
    basis: str
    control: bool = False
    reason: str = ""
    shown: float | str | None = None

    def __bool__(self) -> bool:
        """Say whether the check lets the run succeed."""
        if math.isnan(self.value) or (self.reason and self.meets_claim):
            return False
        return bool(self.accepted[0] <= self.value <= self.accepted[1]) != self.control

    @property
    def meets_claim(self) -> bool:
        return self.claim[0] <= self.value <= self.claim[1]

    @property
    def is_near_miss(self) -> bool:
        """Say whether only the tolerance passes it. No estimate could equal a claimed point."""
        return bool(self) and not (self.control or self.meets_claim or len(set(self.claim)) == 1)

    @property
    def verdict(self) -> str:
        if self.control:
            return "control fails, as it must" if self else "CONTROL DID NOT FAIL"
        if self.reason:
            if self.meets_claim:
                return "KNOWN FAILURE NOW PASSES, so remove its record"
            return "known failure" if self else "KNOWN FAILURE IS NOT AS RECORDED"
        if not self:
            return "FAIL"
        return "misses, within Monte Carlo error" if self.is_near_miss else "pass"

    @property
    def footnote(self) -> tuple[str, str]:
        """The mark of its cell in a table, and any legend; both empty for a plain pass."""
        if not self:
            return "✗", "Fails its check."
        if self.reason:
            return "‡", f"Known failure. {self.reason}"
        if self.is_near_miss:
            return "†", ""  # The page says once what this means.
        return "", ""

    def showing(self, figure: float | str) -> "Check":
        """Return the cell of a figure that was checked through another, as a power by its gain."""
        return replace(self, shown=figure)

    def __str__(self) -> str:
        claim, accepted = _span(*self.claim), _span(*self.accepted)
        facts = f"claim {claim}; accepted {accepted}; {self.basis}"
        return f"{self.verdict}: {self.label}: {self.value:.4g} ({facts})"


def accepted_rates(claim: Range, replications: int) -> Range:
    """Return the rates that a true rate in the claimed range gives, by exact binomial quantiles."""
    return (
        stats.binom.ppf(FALSE_ALARM, replications, claim[0]) / max(replications, 1),
        stats.binom.isf(FALSE_ALARM, replications, claim[1]) / max(replications, 1),
    )


def power(claim: Range, replications: int) -> float:
    """Return the chance that a check fails if the size is 10%, or the coverage 90%."""
    low, high = (round(end * replications) for end in accepted_rates(claim, replications))
    counts = stats.binom(replications, 0.1 if claim[0] < 0.5 else 0.9)
    return float(counts.cdf(low - 1) + counts.sf(high))


def _span(low: float, high: float) -> str:
    if low == high:
        return f"{low:.4g}"
    if math.isinf(low):
        return f"≤ {high:.4g}"
    return f"≥ {low:.4g}" if math.isinf(high) else f"{low:.4g} to {high:.4g}"

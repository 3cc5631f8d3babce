"""How a solve ended."""

from enum import Enum


class Status(Enum):
    """How a solve ended. The value of each member is a sentence that explains it.

    Examples
    --------
    >>> import elinfer
    >>> status = elinfer.solve([1.0, 2.0, 3.0]).status
    >>> status is elinfer.Status.OUTSIDE_HULL, status.is_certified
    (True, True)
    """

    OPTIMAL = "the optimum was found and certified"
    ON_BOUNDARY = "the hypothesis is on a face of the data's convex hull, which gets all the weight"
    OUTSIDE_HULL = "the hypothesis is not inside the data's convex hull, as a direction proves"
    INFEASIBLE = "no weights within the divergence's range meet the conditions"
    NO_FEASIBLE_POINT_FOUND = "the search found no parameter that meets the hypothesis"
    ERROR_UNKNOWN = "the data cannot show the error of what is tested"
    NOT_CONVERGED = "no solver could certify an answer"

    @property
    def message(self) -> str:
        """The sentence that explains the status."""
        return self.value

    @property
    def has_weights(self) -> bool:
        """Whether weights that meet the conditions exist and were found."""
        return self in (Status.OPTIMAL, Status.ON_BOUNDARY)

    @property
    def is_certified(self) -> bool:
        """Whether the statistic is proved, be it finite or not."""
        return self not in (
            Status.NO_FEASIBLE_POINT_FOUND,
            Status.ERROR_UNKNOWN,
            Status.NOT_CONVERGED,
        )

    def __repr__(self) -> str:
        return f"Status.{self.name}"

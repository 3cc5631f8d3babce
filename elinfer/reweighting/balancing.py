"""Weights that make the arms of a study alike."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from elinfer import plots
from elinfer.data.dataset import Reader
from elinfer.display import Report, plain_data
from elinfer.errors import InputError
from elinfer.inference.options import Options
from elinfer.models.margins import SPELLING, MarginError
from elinfer.models.survey.design import SurveyDesign
from elinfer.models.survey.variables import observed
from elinfer.reweighting.arm_balance import arm_balance, plot_arm_balance, printable
from elinfer.reweighting.arms import Arms
from elinfer.reweighting.design import RakedSurvey, TargetSample
from elinfer.reweighting.encoding import MarginEncoding
from elinfer.reweighting.overlap import overlap_weights
from elinfer.reweighting.problem import Problem
from elinfer.reweighting.reference import Key, estimated_margins
from elinfer.reweighting.targets import Targets
from elinfer.reweighting.weighting import Weighting, check_answers, find_weights
from elinfer.sampling.stages import Stages


class Balancing(SurveyDesign):
    """The result of `treatment_effect` without an outcome: a design whose arms are alike.

    Every model takes it as ``design=``, and then allows for the weights being estimated. Each
    arm's weights sum to the size of the target group.

    Examples
    --------
    >>> import elinfer
    >>> data = {"t": [0, 0, 0, 1, 1, 1], "g": list("aababb")}
    >>> elinfer.treatment_effect(data, None, "t", ["g"]).weights.round(6)
    array([0.5, 0.5, 2. , 1. , 1. , 1. ])
    """

    _fields = ("estimand", "nobs", "n_dropped", "effective_sample_size")

    _survey: RakedSurvey
    _arms: Arms
    #: The covariates, and whether each is balanced or only monitored.
    _keys: dict[Key, bool]
    #: A kernel's axes, which are balanced after the covariates.
    _axes: list[Key]
    _keeps_gaps: bool

    @property
    def estimand(self) -> str:
        """``"att"``, ``"atc"``, ``"ate"`` or ``"ato"``."""
        return self._arms.estimand

    @cached_property
    def _sizes(self) -> Any:
        """Each arm's rows, and their effective number."""
        members, mass, shares = (
            self._arms.assignment,
            self._survey.stages.weights,
            self._survey.shares,
        )
        rows, sums, squares = self._survey.table.fold(
            lambda c: tuple(
                w @ c[members] for w in (1.0 * (c[mass] > 0), c[shares], c[shares] ** 2)
            )
        )
        return pd.DataFrame({"rows": rows, "effective": sums**2 / squares}, self._arms.names)

    @property
    def effective_sample_size(self) -> Any:
        """Kish's (Σw)²/Σw² in each arm."""
        return self._sizes["effective"].rename(None)

    @property
    def design_effect(self) -> Any:
        """Each arm's rows over its effective sample size."""
        return self._sizes["rows"] / self._sizes["effective"]

    @cached_property
    def _tables(self) -> tuple[Any, Any]:
        survey = self._survey
        return arm_balance(
            survey.table, self._arms, survey.stages.weights, survey.shares, self._keys
        )

    @property
    def _balance(self) -> Any:
        return self._tables[0]

    @property
    def covariate_means(self) -> Any:
        """A data frame of each covariate's mean in each arm, before and after weighting."""
        return self._tables[1].copy()

    @property
    def balance(self) -> Any:
        """A data frame that compares the arms in each covariate, before and after weighting.

        It has the standardized difference of the means, the ratio of the variances, and the
        Kolmogorov–Smirnov distance. ``balanced`` is false for a covariate that is only monitored.
        """
        return self._balance.copy()

    def plot(self, ax: Any = None) -> Any:
        """Plot each covariate's difference before and after, and return the Matplotlib axes."""
        return plot_arm_balance(self._balance, ax)

    def plot_weights(self, ax: Any = None) -> Any:
        """Plot each row's weight relative to the average, and return the Matplotlib axes."""
        return plots.weights(np.asarray(self.weights) / self.population, ax)

    def _knows_size(self) -> bool:
        raise InputError("balancing weights give no totals; estimate a mean")

    @property
    def _facts(self) -> dict[str, Any]:
        stages, sizes = self._survey.stages, self._sizes
        prefix = "" if len(sizes) == 2 else f"{self._arms.assignment.field.label} = "
        facts = {
            f"{prefix}{name}": f"{rows:,.0f} rows, effectively {effective:,.1f}"
            for name, rows, effective in sizes.itertuples()
        }
        if stages.has_clusters or stages.has_strata or stages.table.drawn_from:
            facts["design"] = stages.description
        return facts

    def report(self) -> Report:
        facts = {"rows": f"{self.nobs:,}"}
        facts |= {"rows dropped": f"{self.n_dropped:,}"} if self.n_dropped else {}
        tables, notes = printable(self._balance)
        title = f"Weights for the effect on {self._arms.target_group}"
        return Report(title, facts | self._facts, tables, [*notes, *self._survey.notes])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "effective_sample_size": self.effective_sample_size.to_dict(),
            "balance": plain_data(self._balance.reset_index().to_dict("records")),
            "covariate_means": {
                stage: plain_data(self._tables[1][stage].to_dict()) for stage in ("before", "after")
            },
        }


def balanced_survey(
    design: Stages, arms: Arms, keys: list[Key], options: Options, keeps_gaps: bool
) -> RakedSurvey:
    """Weight each arm until it has the target group's means, among the rows that have a value."""
    masses = arms.split(design.weights)
    mass = design.weights if arms.target is None else masses[arms.target]
    target = _target_problem(design, keys, mass, options, keeps_gaps)
    total = target.moments.total
    if arms.estimand == "ato":
        weighting = overlap_weights(target, arms.assignment, options)
        return RakedSurvey(design, [weighting], total / 2, is_customary=False)
    weightings = [
        find_weights(target, None, options.solver)
        if own is mass
        else _balanced(target, own, options, name if len(masses) == 2 else repr(name), arms)
        for name, own in zip(arms.names, masses, strict=True)
    ]
    sample = TargetSample(
        design, mass, total, target.encoding, target.moments.mean, target.answered(mass)
    )
    return RakedSurvey(design, weightings, total, sample)


def _target_problem(
    design: Stages, keys: list[Key], mass: Reader, options: Options, keeps_gaps: bool
) -> Problem:
    """Pose the target group's own margins to it. Categories that it lacks get a share of 0."""
    table, margins = design.table, estimated_margins(design.table, keys, mass)
    for i, margin in enumerate(margins):
        if margin.is_categorical:
            every = observed(table, margin.columns, design.weights)
            values = np.append(margin.values, 0.0)[margin.levels.get_indexer(every.levels)]
            margins[i] = every.with_values(values)
    targets = Targets(margins, ["reference"] * len(margins))
    encoding = MarginEncoding(targets, table.head, design.complete, keeps_gaps)
    return Problem(table, targets, encoding, mass, options.divergence)


def _balanced(target: Problem, mass: Reader, options: Options, name: str, arms: Arms) -> Weighting:
    problem = replace(target, mass=mass, spreads=np.sqrt(np.diagonal(target.covariance)))
    try:
        weighting = find_weights(problem, options.penalty, options.solver)
        check_answers(weighting)
        return weighting
    except MarginError as error:
        shared = "both arms" if len(arms.names) == 2 else "all arms"
        cause = str(error).replace(SPELLING, f"Keep to what {shared} have, or merge categories")
        error.args = (f"the {name} rows cannot stand for {arms.target_group}: {cause}",)
        raise

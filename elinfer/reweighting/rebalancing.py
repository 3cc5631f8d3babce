"""The arms' means under other design weights, which are balanced anew."""

from copy import copy
from functools import partial

import numpy as np

from elinfer.arrays import Array
from elinfer.data.dataset import constant
from elinfer.errors import InputError
from elinfer.inference.fit import Fit
from elinfer.inference.sensitivity.reweighted import NOT_IN_MEMORY, Reweighted, ratios
from elinfer.models.survey.variables import SurveyColumns
from elinfer.reweighting.balancing import Balancing, balanced_survey
from elinfer.reweighting.design import RakedSurvey
from elinfer.reweighting.kernel_balance import kernel_survey
from elinfer.reweighting.reference import Key
from elinfer.sampling.survey import Estimator, Survey, SurveyRows
from elinfer.sampling.terms import Terms


def rebalanced(part: Balancing, mass: Array, without: Key | None = None) -> RakedSurvey:
    """Balance the same rows from other design weights, or without one covariate."""
    stages, arms, options = copy(part._survey.stages), part._arms, part._options
    stages.weights = partial(constant, mass * (stages.table.fold(stages.weights) > 0))  # type: ignore[assignment]
    keys = [key for key, is_met in part._keys.items() if is_met and key != without]
    if part._axes:
        return kernel_survey(stages, arms, keys, part._axes, options, part._keeps_gaps)
    return balanced_survey(stages, arms, keys, options, part._keeps_gaps)


class ArmMeans(Fit):
    """Each outcome's weighted mean in each arm."""

    #: Each outcome, with the weights of the rows that have it.
    _outcomes: list[tuple[SurveyColumns, Balancing]]
    _balancing: Balancing

    def _reweighted(self) -> Reweighted:
        whole = self._balancing
        stages, table = whole._survey.stages, whole._survey.table
        if table.is_tall:
            raise InputError(NOT_IN_MEMORY)
        mass = table.fold(stages.weights)
        mass = mass[kept := mass > 0] / mass[mass > 0].mean()
        touch, n = partial(_means, self._outcomes, kept), len(mass)
        terms = Terms(touch(mass / n)[1] / n, mass, n)
        # An arm's mean rests on its rows by their balancing weights.
        terms.leverages = table.fold(whole._survey.shares)[None, kept] / mass
        terms.own_shares = terms.leverages**2
        design = SurveyRows(Survey.of(stages, None), kept)
        columns = list(dict.fromkeys(label for key in whole._keys for label in key.columns))
        covariates = table.head[columns]
        return Reweighted(touch, mass, design, terms, np.eye(len(self.names)), "", kept, covariates)


def _means(
    parts: list[tuple[SurveyColumns, Balancing]], kept: Array, shares: Array
) -> tuple[Array, Array]:
    mass, values, gradients = np.zeros(len(kept)), [], []
    mass[kept] = shares = np.maximum(shares, 1e-100)
    surveys = {part: rebalanced(part, mass) for part in {part for _, part in parts}}
    for outcome, part in parts:
        survey, fold = surveys[part], part._survey.table.fold
        y, arms, weights = fold(outcome).T, fold(part._arms.assignment).T, fold(survey.shares)
        members = np.tile(arms * (weights != 0), (len(y), 1))
        tops = np.where(members, y.repeat(len(arms), axis=0), 0.0)
        means, slopes = ratios(tops, members, weights)
        estimator = Estimator(means, partial(constant, slopes.T), fold)
        readers = survey.error_sources(estimator)[0].influences  # type: ignore[attr-defined]
        values.append(means)
        gradients.append(np.sum([fold(each.plain) for each in readers], axis=0)[kept].T / shares)
    return np.concatenate(values), np.vstack(gradients)

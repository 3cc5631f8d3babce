"""Weighted means, ratios and totals, which a survey estimates chunk by chunk."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.dataset import Chunk, Reader
from elinfer.data.sources import Source
from elinfer.errors import InputError, listed
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.inference.proportions.profile import with_shares
from elinfer.inference.ratio_profile import RatioProfile
from elinfer.inference.survey_profile import SurveyProfile
from elinfer.models.proportions import shares_of_ratios
from elinfer.models.survey_variables import Variables
from elinfer.program.divergences import EL
from elinfer.sampling.survey import Estimator, Survey

# A total whose population has an unknown size is not confined to that size times the data's range.
# So the sample counts as this share of a larger one, whose other rows are zero.
_SAMPLED_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class _Influence:
    """Reads (a − θ̂b)/Σb, for numerators a and denominators b."""

    variables: Variables
    estimate: Array
    sums: Array

    def __call__(self, chunk: Chunk) -> Array:
        numerators, denominators = chunk[self.variables]
        residuals = numerators - self.estimate * denominators
        # A constant must stay exactly constant, or its rounding would count as spread.
        residuals[np.abs(residuals) <= 1e-13 * np.abs(numerators)] = 0.0
        return residuals / self.sums


def ratios(survey: Survey, variables: Variables, options: Options) -> Profile:
    """Return the profile of the ratios of the variables' weighted sums."""

    def under(shares: Reader) -> tuple[Array, Array]:
        tops, bottoms = _sums(survey, variables, shares)
        if not bottoms.all():
            names = [variables.names[j] for j in np.flatnonzero(bottoms == 0)]
            raise InputError(f"{listed(names)} has no rows with a value, or a denominator of 0")
        return tops / bottoms, bottoms

    (estimate, bottoms), total = under(survey.shares), survey.sums[1]
    influence = _Influence(variables, estimate, bottoms)
    terms = partial(_ratio_terms, influence, total)
    estimator = Estimator(estimate, influence, lambda shares: under(shares)[0])
    lone = survey.is_lone(influence, lambda chunk: chunk[variables].denominators != 0)
    profile = _profile(survey, estimator, terms, options, lone)
    return with_shares(profile, shares_of_ratios(survey, profile, variables))


def _ratio_terms(influence: _Influence, total: float, chunk: Chunk, used: Array) -> Array:
    slopes = chunk[influence.variables].denominators[:, used] / influence.sums[used]
    return total * np.hstack([chunk[influence][:, used], slopes])


def totals(
    survey: Survey, variables: Variables, options: Options, knows_size: bool
) -> SurveyProfile:
    """Return the profile of the variables' weighted sums."""
    size, share = survey.size, 1.0 if knows_size else _SAMPLED_SHARE
    estimate, total = size * _sums(survey, variables, survey.shares)[0], survey.sums[1]
    influence = partial(_expanded, variables, size)
    terms = partial(_total_terms, influence, estimate, total / share, knows_size)

    def refit(shares: Reader) -> Array:
        return size * _sums(survey, variables, shares)[0]

    estimator = Estimator(estimate, influence, refit, is_total=True)
    return _profile(survey, estimator, terms, options, survey.is_lone(influence), share)


def _expanded(variables: Variables, size: float, chunk: Chunk) -> Array:
    return size * chunk[variables].numerators


def _total_terms(
    influence: Reader, estimate: Array, scale: float, knows_size: bool, chunk: Chunk, used: Array
) -> Array:
    values = chunk[influence][:, used] * scale
    values = values if knows_size else np.pad(values, ((0, 1), (0, 0)))
    return np.hstack([values - estimate[used], np.ones(values.shape)])


def _source(survey: Survey, terms: Any, share: float, used: Array) -> Source:
    shares, (count, total, _) = survey.shares, survey.sums

    def rows(chunk: Chunk) -> tuple[Array, Array]:
        mass = chunk[shares] * (count / total)
        zeros = [] if share == 1 else [mass.sum() * (1 / share - 1)]
        return terms(chunk, used), np.append(mass, zeros)

    return survey.table.source(rows, 2 * len(used), count / share, False)


def _sums(survey: Survey, variables: Variables, shares: Reader) -> tuple[Array, Array]:
    return survey.table.fold(lambda c: tuple(c[shares] @ each for each in c[variables]))


def _profile(
    survey: Survey,
    estimator: Estimator,
    terms: Any,
    options: Options,
    lone: Array,
    share: float = 1.0,
) -> SurveyProfile:
    if survey.is_signed:
        return SurveyProfile.of(survey, estimator, None, options, lone=lone)
    source, n = partial(_source, survey, terms, share), survey.sums[0] / share
    working = RatioProfile(source, estimator.estimate, n, options._replace(divergence=EL))
    return SurveyProfile.of(survey, estimator, working, options, lone=lone)

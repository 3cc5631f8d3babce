"""Each row's unit and period, and when its unit adopts the treatment."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.columns import column_of
from elinfer.data.times import holds_times
from elinfer.errors import InputError, listed
from elinfer.sampling.absorbed import Absorbed


class Adoption(NamedTuple):
    """Units and periods are places in their sorted labels, which are pandas indexes."""

    unit: Array
    period: Array
    #: For each unit: its first treated period, or the number of periods if it has none.
    starts: Array
    units: Any
    periods: Any
    notes: tuple[str, ...] = ()

    @property
    def cohort(self) -> Array:
        return self.starts[self.unit]

    @property
    def is_adopter(self) -> Array:
        return self.cohort < len(self.periods)

    @property
    def since(self) -> Array:
        """The periods since adoption, which are negative in all untreated rows."""
        return self.period - self.cohort

    def check_nested(self, clusters: Array) -> None:
        homes = np.empty(len(self.units), dtype=int)
        homes[self.unit] = clusters
        if (is_split := homes[self.unit] != clusters).any():
            split = listed(self.units[np.unique(self.unit[is_split])])
            raise InputError(f"clusters must hold whole units, but split {split}")

    def check_imputable(self, absorbed: Absorbed, is_treated: Array) -> None:
        """Refuse treated rows of which the untreated ones, which `absorbed` fits, say nothing."""
        for codes, labels, problem in (
            (self.unit, self.units, "these units are always treated"),
            (self.period, self.periods, "all units are treated in these periods"),
        ):
            is_bare = np.bincount(codes, absorbed.weights)[codes] == 0
            if (is_bare := is_bare & is_treated).any():
                raise InputError(
                    f"{problem}: {listed(labels[np.unique(codes[is_bare])])}. No untreated row "
                    "shows what their outcomes would have been; leave them out"
                )
        if (is_apart := is_treated & ~absorbed.identifies(absorbed.codes)).any():
            raise InputError(
                f"no untreated rows link the effects of {self.rows_named(is_apart)}, so their "
                "outcomes cannot be imputed; leave those rows out"
            )

    def rows_named(self, rows: Array) -> str:
        pairs = np.unique(np.column_stack([self.unit[rows], self.period[rows]]), axis=0).T
        names = self.units[pairs[0]].astype(str) + " in " + self.periods[pairs[1]].astype(str)
        return listed(names)


def read_adoption(frame: Any, treated: Any, unit: Any, time: Any) -> tuple[Adoption, Array]:
    """Also return the treatment as 0, 1 or NaN. A row without an outcome still dates it."""
    import pandas as pd

    units, unit_labels = column_of(frame, unit, "unit").factorize(sort=True)
    periods, period_labels = _ordered(column_of(frame, time, "time")).factorize(sort=True)
    status, count = _status(column_of(frame, treated, "treated")), len(period_labels)
    is_placed = (units >= 0) & (periods >= 0)
    is_on, is_off = (is_placed & (status == each) for each in (1, 0))
    starts, ends = np.full(len(unit_labels), count), np.full(len(unit_labels), -1)
    np.minimum.at(starts, units[is_on], periods[is_on])
    np.maximum.at(ends, units[is_off], periods[is_off])
    adoption = Adoption(units, periods, starts, unit_labels, period_labels)
    cells = np.where(is_placed, units * count + periods, -1)
    if (is_repeat := is_placed & pd.Index(cells).duplicated()).any():
        raise InputError(
            f"each {unit!r} needs one row for each {time!r}, but these have several: "
            f"{adoption.rows_named(is_repeat)}. Average them, or name a finer unit"
        )
    if (is_reversed := ends > starts).any():
        raise InputError(
            f"{treated!r} must stay 1 once a unit has adopted, but switches off for "
            f"{listed(unit_labels[is_reversed])}. Leave out their rows from then on"
        )
    if (is_unsure := (starts < count) & (ends < starts - 1)).any():
        note = (
            f"The treatment of {listed(unit_labels[is_unsure])} is unknown just before their first "
            "treated period, which is taken as that of adoption."
        )
        adoption = adoption._replace(notes=(note,))
    return adoption, status


def _ordered(time: Any) -> Any:
    if time.dtype.name == "category" and not time.cat.ordered:
        time = time.astype(object).infer_objects()
    if time.dtype.name != "category" and time.dtype.kind not in "fiub" and not holds_times(time):
        raise InputError(
            f"time: {time.name!r} must hold numbers, dates or ordered categories, because text has "
            "no sure order; convert it, as with pd.to_numeric or pd.to_datetime"
        )
    return time


def _status(treated: Any) -> Array:
    if len(others := treated[treated.notna() & ~treated.isin([0, 1, False, True])]):
        raise InputError(
            f"treated: {treated.name!r} must be 0 before a unit adopts and 1 from then on, but "
            f"holds {listed(others.unique())}. Make it by a comparison, as in data.year >= "
            "data.start or data.law == 'yes'"
        )
    return np.asarray(treated.to_numpy(float, na_value=np.nan))

"""A fit's parameters as a data frame, and as a plot."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from elinfer import plots
from elinfer.data.sample import check_level
from elinfer.errors import InputError

if TYPE_CHECKING:
    from elinfer.inference.fit import Fit

_MOST_DRAWN = 200


def tidy(fit: "Fit", alpha: float, params: Any) -> Any:
    import pandas as pd

    chosen = fit._chosen(params)
    ends = np.asarray(fit.conf_int(alpha, params))
    columns = {"estimate": fit._profile.estimate[chosen], "std_err": fit._errors[chosen]}
    columns |= {"pvalue": fit._pvalues(chosen), "lower": ends[:, 0], "upper": ends[:, 1]}
    return pd.DataFrame(columns, index=[fit.names[j] for j in chosen])


def plot_coefficients(fit: "Fit", params: Any, alpha: float, simultaneous: bool, ax: Any) -> Any:
    alpha, levels = check_level(alpha), fit._levels_of(params)
    names = [fit.names[j] for j in fit._chosen(params)]
    if params is None and len(names) > 1:
        names = [name for name in names if name != "Intercept"]
    if len(names) > _MOST_DRAWN:
        raise InputError(f"a plot holds {_MOST_DRAWN} parameters, not {len(names):,}; give params")
    ends, null = np.asarray(fit.conf_int(alpha, names, simultaneous)), fit._null
    bands = np.column_stack([fit._profile.estimate[fit._chosen(names)], ends])
    label = f"estimate and {100 * (1 - alpha):g}% {'simultaneous ' * bool(simultaneous)}interval"
    if levels is None:
        return plots.coefficients(names, bands, null, label, ax)
    rows = dict(zip(names, bands, strict=True)) | {None: np.full(3, null)}
    levels = {level: name for level, name in levels.items() if name in rows}
    bands = np.array([rows[name] for name in levels.values()])
    if all(isinstance(level, Real) and not isinstance(level, bool) for level in levels):
        is_base = np.array([name is None for name in levels.values()])
        return plots.event_study(np.array(list(levels), float), bands, is_base, params, label, ax)
    shown = [f"{level} (base)" if name is None else level for level, name in levels.items()]
    return plots.coefficients(shown, bands, null, label, ax)

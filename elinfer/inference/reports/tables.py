"""A fit's parameters as a data frame, and as a summary to print."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elinfer.data.sample import check_level
from elinfer.display import Report, Table
from elinfer.inference.calibrations.student import shown_law
from elinfer.inference.contrasts import selector
from elinfer.inference.laws import Fisher, Law

if TYPE_CHECKING:
    from elinfer.inference.fit import Fit

_SUMMARY_ROWS = 40
_SMALLEST_SHOWN = 1e-4
# With more degrees of freedom than this, an interval is at most 1% wider for them.
_FEW_DF = 120


def tidy(fit: "Fit", alpha: float, params: Any) -> Any:
    import pandas as pd

    chosen = fit._chosen(params)
    ends = np.asarray(fit.conf_int(alpha, params))
    columns = {"estimate": fit._profile.estimate[chosen], "std_err": fit._errors[chosen]}
    columns |= {"pvalue": fit._pvalues(chosen), "lower": ends[:, 0], "upper": ends[:, 1]}
    return pd.DataFrame(columns, index=[fit.names[j] for j in chosen])


def summary(fit: "Fit", alpha: float) -> Report:
    shown = list(range(min(fit._profile.size, _SUMMARY_ROWS)))
    ends = fit._own_intervals(shown, check_level(alpha))
    level = f"{100 * (1 - alpha):g}%"
    columns: dict[str, Any] = {"estimate": fit._profile.estimate, "std err": fit._errors}
    rows = selector(shown, fit._profile.size)
    laws = [None if np.isnan(fit._errors[j]) else shown_law(fit._line(rows[j])) for j in shown]
    df = np.array([law.residual_df if isinstance(law, Fisher) else np.nan for law in laws])
    if np.any(df < _FEW_DF):
        columns["df"] = ["" if np.isnan(each) else f"{each:.{int(each < 100)}f}" for each in df]
    columns["p-value"] = list(map(_shown_pvalue, fit._pvalues(shown, _SMALLEST_SHOWN), laws))
    columns |= {f"lower {level}": ends[:, 0], f"upper {level}": ends[:, 1]}
    facts = fit._facts() | {"calibration": fit.calibration}
    whole = fit._whole
    notes = [*fit._notes(), *fit._remarks(), *whole.calibration.notes_on(whole.profile)]
    if fit._profile.overidentification("lr"):
        test = fit.overid_test()
        facts["over-identification"] = (
            f"statistic {test.statistic:.4g} on {test.df:.4g} df, p-value {test.pvalue:.4g}"
        )
    known = np.flatnonzero(~np.isnan(ends[:, 0]))
    for j, gaps in zip(known, fit._gaps(rows[known], alpha), strict=True):
        if len(gaps):
            inside = " and ".join(f"from {low:.4g} to {high:.4g}" for low, high in gaps)
            notes.append(
                f"The accepted values of {fit.names[j]!r} form {len(gaps) + 1} pieces: those "
                f"{inside} are rejected. See conf_set."
            )
    if np.isinf(ends).any():
        notes.append("An infinite end means that the interval is unbounded on that side.")
    return Report(fit._description.title, facts, [Table(fit.names, columns)], notes)


def _shown_pvalue(pvalue: float, law: Law | None) -> str:
    if law is not None and pvalue <= law.resolution > 0:
        return f"≤{law.resolution:.2g}"
    return f"<{_SMALLEST_SHOWN}" if pvalue < _SMALLEST_SHOWN else f"{pvalue:.4f}"

"""Several fits in one table, as a paper shows them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from elinfer.data.sample import check_level
from elinfer.display import format_value, printable
from elinfer.errors import InputError, TooLargeError, check_count, listed
from elinfer.files import atomic_path
from elinfer.inference.fit import Fit
from elinfer.typesetting import FORMATS, Grid

_MOST_ROWS = 1000
_STARS = (0.05, 0.01, 0.001)
_SMALLEST_SHOWN = 1e-4
_SHOWN = ("interval", "std_err", "pvalue")
# Facts that only take up room when all fits have the default.
_DEFAULTS = {"divergence": "el"}
#: The label of each of a regression's statistics, and the attribute that holds it.
_STATISTICS = {"r2": ("R²", "rsquared"), "mean": ("mean of outcome", "_response_mean")}

#: For each label, a cell for each fit.
Rows = dict[str, list[str]]


class SideBySide:
    """The result of `table`. It prints as text, and as HTML in a notebook.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.table(elinfer.mean({"a_b": [1, 2, 4, 8]})).to_latex().splitlines()[4]
    'a\\\\_b & 3.750 \\\\\\\\'
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def to_text(self) -> str:
        """Return the table as aligned text."""
        return self._grid.text()

    def to_html(self) -> str:
        """Return the table as a piece of HTML."""
        return self._grid.html()

    def to_markdown(self) -> str:
        """Return the table as a Markdown table with pipes."""
        return self._grid.markdown()

    def to_latex(self) -> str:
        """Return the table as a LaTeX ``tabular``, which needs no package."""
        return self._grid.latex()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table in the format that the suffix names: .txt, .html, .md or .tex."""
        if (kind := FORMATS.get(Path(path).suffix.lower())) is None:
            raise InputError(f"{os.fspath(path)} must end in one of {', '.join(FORMATS)}")
        with atomic_path(path) as scratch:
            scratch.write_text(getattr(self._grid, kind)() + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return printable(self.to_text())

    def _repr_html_(self) -> str:
        return self.to_html()


def table(
    fits: Fit | Sequence[Any] | Mapping[Any, Any],
    *,
    layout: str = "columns",
    params: Any = None,
    labels: Mapping[Any, Any] | None = None,
    show: str | Sequence[str] = "interval",
    alpha: float = 0.05,
    stars: bool = False,
    digits: int = 3,
    statistics: str | Sequence[str] = (),
    footer: Mapping[Any, Any] | None = None,
) -> SideBySide:
    """Put fits side by side, with one row for each parameter that any of them has.

    Parameters
    ----------
    fits : Fit, list or mapping
        Any fits. A mapping's keys head them, and they are otherwise numbered.
    layout : {"columns", "rows"}
        With ``"rows"``, the fits stand one below another, as a trial's endpoints do. Each may then
        be a pair ``(arms, fit)``, where `arms` is a fit or a mapping whose values fill further
        columns, matched by name.
    params : name or list, optional
        The rows, in order; all by default. A regression's factor stands for its coefficients.
    labels : mapping, optional
        Text to show in place of some parameters' names. That of a factor precedes each level,
        in interactions too.
    show : {"interval", "std_err", "pvalue"}, or a list of them
        What stands below each estimate, or beside it.
    alpha : float
        One minus the intervals' confidence level.
    stars : bool
        Mark p-values of at most 0.05, 0.01 and 0.001.
    digits : int
        The number of decimals. A small estimate gets more, to show two digits of its error.
    statistics : {"r2", "mean"}, or a list of them
        Further rows at the foot: the R² of `lm`, and the mean of any regression's outcome.
    footer : mapping, optional
        Rows of your own, such as ``{"Controls": ["no", "yes"]}``. Each has a value for every fit,
        one for all of them, or a mapping from some of their headings. With ``layout="rows"``,
        these and the statistics are further columns.

    Returns
    -------
    SideBySide

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import stackloss
    >>> fit = elinfer.lm("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data, calibration="chi2")
    >>> elinfer.table({"loss": fit}, params="AIRFLOW", show="std_err")
                loss
    ----------------
    AIRFLOW    1.020
             (0.099)
    ----------------
    rows          21
    method      chi2
    <BLANKLINE>
    Standard errors in parentheses.
    """
    if layout not in ("columns", "rows"):
        raise InputError(f"layout takes 'columns' or 'rows', got {layout!r}")
    (named, arms), alpha = _named(fits, layout), check_level(alpha)
    digits, show = check_count("digits", digits, 0, 15), [show] if isinstance(show, str) else show
    if unknown := [each for each in show if each not in _SHOWN]:
        raise InputError(f"show takes {listed(_SHOWN)}, got {unknown[0]!r}")
    names, labels = _rows(list(named.values()), params), _labels(list(named.values()), labels or {})
    extras = _statistics(list(named.values()), statistics, digits)
    extras |= _own_rows([*named], {} if footer is None else footer, digits)
    columns = [_cells(fit, names, show, alpha, stars, digits) for fit in named.values()]
    level = f"{100 * (1 - alpha):g}%"
    said = {
        "interval": f"{level} intervals in brackets.",
        "std_err": "Standard errors in parentheses.",
    }
    notes = [said[each] for each in show if each in said and layout == "columns"]
    notes += [", ".join(f"{'*' * k} p ≤ {p}" for k, p in enumerate(_STARS, 1)) + "."] * bool(stars)
    notes += dict.fromkeys(filter(None, (_unknown_errors(fit, names) for fit in named.values())))
    if layout == "rows":
        heads = {"interval": f"{level} interval", "std_err": "std err", "pvalue": "p-value"}
        shown = ["estimate", *(heads[each] for each in show)]
        facts = [fit._facts() for fit in named.values()]
        extras = _by_fact(facts, ["rows", "estimator"]) | extras
        header, body = _stacked(named, arms, columns, extras, names, labels, digits)
        return SideBySide(Grid([*header, *shown, *extras], body, [], " ".join(notes)))
    body = [
        ["" if line else format_value(labels.get(name, name))]
        + [column[name][line] if name in column else "" for column in columns]
        for name in names
        for line in range(1 + len(show))
    ]
    header = ["", *map(format_value, named)]
    foot = _footer(list(named.values()), extras)
    notes += ["LR: likelihood ratio."] * any(cell.startswith("LR") for cell in foot[-1][1:])
    return SideBySide(Grid(header, body, foot, " ".join(notes)))


def _named(fits: Any, layout: str) -> tuple[dict[Any, Fit], dict[Any, dict[Any, Any]]]:
    """Return the fits by their headings, and the values that stand before some of them."""
    if not isinstance(fits, Mapping):
        fits = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"({k})": fit for k, fit in enumerate(fits, 1)}
    if not fits:
        raise InputError("a table needs one fit or more")
    named, arms = {}, {}
    for key, fit in fits.items():
        if layout == "rows" and isinstance(fit, tuple) and len(fit) == 2:
            values, fit = fit
            if isinstance(values, Fit):
                values = dict(zip(values.names, np.asarray(values.params), strict=True))
            if not hasattr(values, "items"):
                raise TypeError(f"arms must be a fit or a mapping, got {type(values).__name__}")
            arms[key] = dict(values.items())
        if not isinstance(fit, Fit):
            raise TypeError(f"a table takes elinfer's fits, got {type(fit).__name__}")
        named[key] = fit
    return named, arms


def _stacked(
    fits: Mapping[Any, Fit], arms: dict[Any, dict[Any, Any]], cells: list[dict[Any, list[str]]],
    extras: Rows, names: list[Any], labels: Mapping[Any, Any], digits: int,
) -> tuple[list[str], list[list[str]]]:  # fmt: skip
    """Return the first headings, and one row for each parameter of each fit."""
    groups, body = list(dict.fromkeys(x for own in arms.values() for x in own)), []
    for key, own, *others in zip(fits, cells, *extras.values(), strict=True):
        before = [_cell(arms.get(key, {}).get(group), digits) for group in groups]
        # Each of a survey's estimates shows its domain's rows, unless the footer gives others.
        is_ours = format_value((fit := fits[key])._facts().get("rows")) in others[:1]
        sizes = dict(zip(fit.names, getattr(fit, "rows", []) if is_ours else [], strict=False))
        for name in filter(own.__contains__, names):
            last = [f"{sizes[name]:,.0f}", *others[1:]] if name in sizes else others
            title = [key, labels.get(name, name)] if len(own) > 1 else [key]
            after = [line.removeprefix("p = ").removeprefix("p ") for line in own[name]]
            body.append([": ".join(map(format_value, title)), *before, *after, *last])
            before = [""] * len(groups)
    if len(body) > _MOST_ROWS:
        raise TooLargeError(f"a table holds {_MOST_ROWS:,} rows, not {len(body):,}; give params")
    return ["", *map(format_value, groups)], body


def _rows(fits: list[Fit], params: Any) -> list[Any]:
    if any(len(set(fit.names)) < len(fit.names) for fit in fits):
        raise InputError("a table matches parameters by name, and one fit has a name twice")
    names = [name for fit in fits for name in fit.names] if params is None else []
    for param in [] if params is None else [params] if np.ndim(params) == 0 else params:
        found = [x for fit in fits for x in ([param] if param in fit.names else fit._term(param))]
        if not found:
            raise InputError(f"params: no fit has the parameter {param!r}")
        names += found
    if len(names := list(dict.fromkeys(names))) > _MOST_ROWS:
        raise TooLargeError(f"a table holds {_MOST_ROWS:,} rows, not {len(names):,}; give params")
    return names


def _labels(fits: list[Fit], labels: Mapping[Any, Any]) -> dict[Any, Any]:
    found: dict[Any, str] = {}
    texts = {key: format_value(label) for key, label in labels.items()}
    # A label for an interaction overrides those of its factors.
    for key in sorted(labels, key=lambda key: str(key).count(":")):
        own = {x: y for fit in fits for x, y in fit._relabelled(key, texts).items()}
        if not own and all(key not in fit.names for fit in fits):
            raise InputError(f"labels: no fit has the parameter or the factor {key!r}")
        found |= own
    return found | texts


def _unknown_errors(fit: Fit, names: list[Any]) -> str | None:
    """Return why some of the rows show no error, if they do not."""
    is_shown = any(fit.names[j] in names for j in np.flatnonzero(fit._lacks_error()))
    return "nan: the data cannot show that error; the fit's summary says why." if is_shown else None


def _cells(
    fit: Fit, names: list[Any], show: Sequence[str], alpha: float, stars: bool, digits: int
) -> dict[Any, list[str]]:
    """Return the lines of each parameter. Only what is shown is computed."""
    wanted = set(names)
    chosen = [j for j, name in enumerate(fit.names) if name in wanted]
    pvalues, ends = np.full(len(chosen), np.nan), np.full((len(chosen), 2), np.nan)
    if chosen and (stars or "pvalue" in show):
        pvalues = fit._pvalues(chosen, _SMALLEST_SHOWN)
    if chosen and "interval" in show:
        ends = fit._own_intervals(chosen, alpha)
    cells, errors = {}, np.asarray(fit.bse)
    for j, pvalue, (lower, upper) in zip(chosen, pvalues, ends, strict=True):
        places = max(digits, 1 - int(np.floor(np.log10(errors[j])))) if errors[j] > 0 else digits
        marks = "*" * sum(pvalue <= level for level in _STARS)
        lines = {
            "interval": f"[{_number(lower, places)}, {_number(upper, places)}]",
            "std_err": f"({_number(errors[j], places)})",
            "pvalue": f"p < {_SMALLEST_SHOWN}" if pvalue < _SMALLEST_SHOWN else f"p = {pvalue:.4f}",
        }
        if np.isnan(fit._nulls[j]):
            lines["pvalue"] = ""
        estimate = _number(fit._profile.estimate[j], places) + marks * bool(stars)
        cells[fit.names[j]] = [estimate, *(lines[each] for each in show)]
    return cells


def _number(value: float, places: int) -> str:
    if not np.isfinite(value):
        return f"{value}".replace("inf", "∞")
    return f"{value:.{places}f}" if places < 9 and abs(value) < 1e12 else f"{value:.3e}"


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else _number(float(value), digits)
    return "" if value is None else format_value(value)


def _statistics(fits: list[Fit], wanted: str | Sequence[str], digits: int) -> Rows:
    rows = {}
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if name not in _STATISTICS:
            raise InputError(f"statistics takes {listed(_STATISTICS)}, got {name!r}")
        label, attribute = _STATISTICS[name]
        rows[label] = [_cell(getattr(fit, attribute, None), digits) for fit in fits]
    return rows


def _own_rows(headings: list[Any], footer: Mapping[Any, Any], digits: int) -> Rows:
    if not isinstance(footer, Mapping):
        raise TypeError("footer must map labels to values, as in {'Controls': ['no', 'yes']}")
    rows = {}
    for label, values in footer.items():
        if isinstance(values, Mapping):
            if unknown := [key for key in values if key not in headings]:
                raise InputError(f"footer: no fit is headed {unknown[0]!r}, but {listed(headings)}")
            values = [values.get(key) for key in headings]
        elif isinstance(values, str) or not np.iterable(values):
            values = [values] * len(headings)
        if len(cells := [_cell(value, digits) for value in values]) != len(headings):
            raise InputError(
                f"footer: {label!r} needs a value for each of {len(headings)} fits, but has "
                f"{len(cells)}"
            )
        rows[format_value(label)] = cells
    return rows


def _by_fact(facts: list[dict[str, Any]], keys: Iterable[str]) -> Rows:
    """Return a row for each of some facts that any fit has."""
    keys = [key for key in keys if any(key in own for own in facts)]
    return {key: [format_value(own.get(key, "")) for own in facts] for key in keys}


def _footer(fits: list[Fit], extras: Rows) -> list[list[str]]:
    facts = [fit._facts() for fit in fits]
    for own, fit in zip(facts, fits, strict=True):
        [method] = fit._method().values()
        own.pop("calibration", None)
        own["method"] = method.replace("likelihood ratio", "LR")
        own |= {"rows dropped": f"{fit.n_dropped:,}"} if fit.n_dropped else {}
    keys = dict.fromkeys(key for own in facts for key in own if own[key] != _DEFAULTS.get(key))
    # How the estimates and the intervals were found comes last. A row of the user's replaces ours.
    ordered = sorted(keys, key=lambda key: {"estimator": 1, "method": 2}.get(key, 0))
    rows = extras | _by_fact(facts, (key for key in ordered if key not in extras))
    return [[label, *cells] for label, cells in rows.items()]

"""Design matrices from formulas. A formula may do arithmetic on columns, and nothing else."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError

_ROWWISE = {"C", "I", "Q", "abs", "exp", "exp2", "exp10", "log", "log2", "log10", "sqrt"}
_ROWWISE |= {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
#: These learn from the whole column, so they cannot work on one chunk at a time.
_STATEFUL = {"bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize"}
_SYNTAX = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple,
    ast.keyword, ast.operator, ast.unaryop, ast.cmpop, ast.Load,
)  # fmt: skip
_CONTEXT = {"np": np, "abs": np.abs, "sqrt": np.sqrt}


class Terms:
    """One side of a formula, checked against a table's columns."""

    def __init__(self, terms: Any, columns: list[Any]) -> None:
        from formulaic.parser.types import Factor

        self.terms, self._known = terms, columns
        self.columns: list[str] = []
        #: The columns that the formula turns into categories, and whether it needs all rows.
        self.categorical: list[str] = []
        self.is_stateful = False
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                continue
            if factor.expr in columns or factor.eval_method is Factor.EvalMethod.LOOKUP:
                factor.eval_method = Factor.EvalMethod.LOOKUP
                self.columns.append(factor.expr)
            else:
                self._check(factor.expr)

    def _check(self, code: str) -> None:
        from formulaic.utils.code import sanitize_variable_names

        aliases: dict[str, str] = {}
        tree = ast.parse(sanitize_variable_names(code, {}, aliases).strip(), mode="eval")
        self.columns += [aliases.get(name, name) for name in self._names(tree, code, aliases)]

    def _names(self, node: ast.AST, code: str, aliases: dict[str, str]) -> Iterator[str]:
        """Yield the columns that an expression reads, and refuse anything but arithmetic."""
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            yield from [] if node.id in _ROWWISE and node.id not in self._known else [node.id]
            return
        if isinstance(node, ast.Call) and (function := _function(node.func)):
            children, self.is_stateful = children[1:], self.is_stateful or function in _STATEFUL
            first = node.args[0] if node.args else None
            if function == "Q" and isinstance(first, ast.Constant):
                yield str(first.value)
            if function == "C" and isinstance(first, ast.Name):
                self.categorical.append(aliases.get(first.id, first.id))
            elif function == "C":
                self.is_stateful = True
        elif not isinstance(node, _SYNTAX):
            functions = ", ".join(sorted(_ROWWISE | _STATEFUL))
            raise InputError(
                f"the formula's term {code!r} is not arithmetic on columns. Terms may use "
                f"operators, NumPy's element-wise functions as np.log, and {functions}. "
                "Put a column's name in backticks if it has other characters"
            )
        for child in children:
            yield from self._names(child, code, aliases)

    def matrix(self, frame: Any) -> tuple[Array, list[str]]:
        """Return the design matrix of a pandas frame, and its columns' names."""
        import pandas as pd
        from formulaic.errors import FormulaicError

        if (plain := self._plain_matrix(frame)) is not None:
            return plain
        frame = frame[list(dict.fromkeys(self.columns))].reset_index(drop=True)
        for label, dtype in frame.dtypes.items():
            if dtype.kind in "mM":
                raise InputError(f"data: column {label!r} holds dates or times; make it a number")
            if dtype.kind in "iub" and label not in self.categorical:  # Powers would overflow.
                frame[label] = frame[label].astype(float)
            elif dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
                frame[label] = frame[label].astype("category")
        try:
            with np.errstate(all="ignore"):
                design = self.terms.get_model_matrix(
                    frame, context=_CONTEXT, na_action="ignore", output="numpy"
                )
        except FormulaicError as error:
            raise InputError(f"cannot evaluate the formula: {_first_line(error)}") from None
        return np.asarray(design, dtype=float), list(design.model_spec.column_names)

    def _plain_matrix(self, frame: Any) -> tuple[Array, list[str]] | None:
        """Skip the formula engine, which costs more than a fit, if all terms are plain numbers."""
        names = ["Intercept" if term == "1" else term.factors[0].expr for term in self.terms]
        own = [name for name, term in zip(names, self.terms, strict=True) if term != "1"]
        if own != self.columns or any(len(term.factors) > 1 for term in self.terms):
            return None
        columns = [frame[name] for name in own]
        if any(column.dtype.kind not in "fiub" for column in columns):
            return None
        values = [column.to_numpy(dtype=float, na_value=np.nan) for column in columns]
        ones = [np.ones(len(frame))] * (len(names) - len(own))
        return np.reshape(ones + values, (len(names), len(frame))).T, names


def _function(node: ast.AST) -> str | None:
    """Return the name of a function that formulas may call."""
    if isinstance(node, ast.Name):
        return node.id if node.id in _ROWWISE | _STATEFUL else None
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        is_ufunc = isinstance(vars(np).get(node.attr), np.ufunc)
        is_elementwise = is_ufunc or node.attr in ("where", "clip")
        return node.attr if node.value.id == "np" and is_elementwise else None
    return None


def _first_line(error: Exception) -> str:
    return str(error).strip().splitlines()[0]


@lru_cache(maxsize=64)
def _parse(text: str, columns: tuple[Any, ...]) -> Any:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        _refuse_bare_powers(text)
        return Formula(text, _context={"__formulaic_variables_available__": list(columns)})
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"cannot read the formula {text!r}: {_first_line(error)}") from None


def _refuse_bare_powers(text: str) -> None:
    """In a formula x**2 means x crossed with itself, which is x: the square would vanish."""
    from formulaic.parser.algos.tokenize import tokenize

    for base, operator in pairwise(tokenize(text)):
        if operator.token in ("**", "^") and base.token not in (")", "]"):
            raise InputError(
                f"in a formula, {base.token}{operator.token} is no power; "
                f"write it as I({base.token}**2)"
            )


def parse_model(formula: str, columns: list[Any]) -> tuple[Terms, Terms]:
    """Return the response and the regressors of "y ~ a + b"."""
    parsed = _parse(formula, tuple(columns))
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or not len(parsed.lhs):
        raise InputError(f"the formula must have the form 'y ~ a + b', got {formula!r}")
    return Terms(parsed.lhs, columns), Terms(parsed.rhs, columns)


def parse_side(text: str, columns: list[Any]) -> Terms:
    """Return the terms of "a + b", which have an intercept."""
    parsed = _parse(text, tuple(columns))
    if hasattr(parsed, "lhs") or not hasattr(parsed, "differentiate") or isinstance(parsed, tuple):
        raise InputError(f"instruments must have the form 'a + z1 + z2', got {text!r}")
    return Terms(parsed, columns)

"""Hypotheses written as linear equations in the parameters' labels, such as "a = 2*b, c = 0".

A label may hold any character, so the text is cut into labels, numbers and operators in every
possible way. It is accepted only if there is exactly one.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_QUOTED = re.compile(r"`((?:[^`]|``)*)`")
_SPACE = re.compile(r"\s*")


class _Token(NamedTuple):
    text: str
    #: An operator as it was typed, a number, or the position of a parameter.
    meaning: str | float | int


def parse(text: str | Sequence[str], names: Sequence[Any]) -> tuple[Array, Array]:
    """Return L and c of the hypothesis Lθ = c."""
    texts, labels, rows = [text] if isinstance(text, str) else text, list(map(str, names)), []
    has_quotes = any("`" in str(each) for each in texts)
    for each in texts:
        try:
            rows += _rows(_only_reading(str(each), labels, has_quotes), len(labels))
        except (InputError, RecursionError) as error:
            raise InputError(
                f"cannot read the hypothesis {each!r} about the parameters {listed(names)}: {error}"
            ) from None
    return np.array(rows)[:, :-1], 0.0 - np.array(rows)[:, -1]


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace('"', "'")


def _only_reading(text: str, labels: list[str], has_quotes: bool) -> list[_Token]:
    squeezed = _squeezed(text)
    bare = {
        j: label
        for j, label in enumerate(labels)
        if label.strip() and label[0] != "`" and _squeezed(label) in squeezed
        if not (has_quotes and _NUMBER.fullmatch(label.lstrip("+-")))
    }
    # For each place in the text, and whether an operand is due: up to two ways to get there.
    ways: dict[tuple[int, bool], list[list[_Token]]] = defaultdict(list, {(0, True): [[]]})
    for place in range(len(text := text.strip())):
        for needs_operand in (True, False):
            for way in ways.get((place, needs_operand), [])[:2]:
                for token in _tokens(text, place, needs_operand, bare, labels):
                    end = _SPACE.match(text, place + len(token.text)).end()  # type: ignore[union-attr]
                    is_due = isinstance(token.meaning, str) and token.meaning != ")"
                    ways[end, is_due].append([*way, token])
    if not (readings := ways.get((len(text), False))):
        rest = text[max(ways)[0] :]
        raise InputError(
            f"no label, number or operator fits at {rest!r}" if rest else "it is incomplete"
        )
    if len(readings) == 1:
        return readings[0]
    differing = next(pair for pair in zip(*readings[:2], strict=False) if pair[0] is not pair[1])
    label = max((labels[t.meaning] for t in differing if isinstance(t.meaning, int)), key=len)
    if labels.count(label) > 1:
        raise InputError(f"several parameters print as {label!r}; use lhs")
    raise InputError(
        f"it is ambiguous, because the label {label!r} can be read in another way. Put labels in "
        f"backticks, as in `{label.replace('`', '``')}`; bare numbers are then numbers"
    )


def _tokens(
    text: str, place: int, needs_operand: bool, bare: dict[int, str], labels: list[str]
) -> Iterator[_Token]:
    """Yield all that can start at a place in the text."""
    if text[place] in ("+-(" if needs_operand else "+-*/=,)"):
        yield _Token(text[place], text[place])
    if not needs_operand:
        return
    if number := _NUMBER.match(text, place):
        yield _Token(number[0], float(number[0]))
    if quoted := _QUOTED.match(text, place):
        meant = quoted[1].replace("``", "`")
        exact = [j for j, label in enumerate(labels) if label == meant]
        loose = (j for j, label in enumerate(labels) if re.fullmatch(_pattern(label), meant))
        yield from (_Token(quoted[0], j) for j in exact or loose)
    candidates = (j for j, label in bare.items() if label[0] == text[place])
    found = {j: m[0] for j in candidates if (m := re.compile(_pattern(bare[j])).match(text, place))}
    exactly = {typed for j, typed in found.items() if typed == bare[j]}
    yield from (_Token(t, j) for j, t in found.items() if t == bare[j] or t not in exactly)


def _pattern(label: str) -> str:
    """A formula respaces a term and changes its quotes: I(x**2) is labelled I(x ** 2)."""
    if "(" not in label:
        return re.escape(label)
    return r"\s*".join("['\"]" if c == "'" else re.escape(c) for c in _squeezed(label))


def _rows(tokens: list[_Token], size: int) -> list[Array]:
    """Return, for each equation, the coefficients and the constant of left side minus right."""
    code = [t.meaning if isinstance(t.meaning, str) else f"t{k}" for k, t in enumerate(tokens)]
    try:
        tree: Any = ast.parse(f"{' '.join(code).replace('=', '==')},", mode="eval").body
    except SyntaxError:
        raise InputError("its parentheses do not match") from None

    def value(node: ast.expr) -> Array:
        match node:
            case ast.Name(name):
                meaning, row = tokens[int(name[1:])].meaning, np.zeros(size + 1)
                place, amount = (meaning, 1.0) if isinstance(meaning, int) else (size, meaning)
                row[place] = amount
                return row
            case ast.UnaryOp(sign, operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(left, operator, right):
                a, b = value(left), value(right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return a + b if isinstance(operator, ast.Add) else a - b
                if not b[:-1].any():
                    return a * b[-1] if isinstance(operator, ast.Mult) else a / b[-1]
                if isinstance(operator, ast.Mult) and not a[:-1].any():
                    return a[-1] * b
        raise InputError("it must be linear in the parameters")

    rows = []
    with np.errstate(all="ignore"):
        for each in tree.elts:
            if isinstance(each, ast.Compare):
                rows += [a - b for a, b in pairwise(map(value, [each.left, *each.comparators]))]
            else:
                rows.append(value(each))
    if not np.isfinite(rows).all():
        raise InputError("it divides by zero, or holds a number that is too large")
    if not all(row[:-1].any() for row in rows):
        raise InputError("an equation involves no parameter")
    return rows

"""From a formula's text to its terms. What would make a term vanish is refused."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from elinfer.data.factors import Factor, identifier
from elinfer.errors import InputError

#: Each term is a product of factors. The intercept is the empty product.
Terms = tuple[tuple[Factor, ...], ...]

_QUOTED = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'""")
_MAX_PRODUCTS = 10**6


def parse_model(formula: str, columns: Sequence[Any]) -> tuple[Terms, Terms]:
    """Return the response and the regressors of "y ~ a + b"."""
    sides = _parse(formula, tuple(columns))
    if len(sides) != 2 or not all(sides[0]):
        raise InputError(f"the formula must have the form 'y ~ a + b', got {formula!r}")
    return sides[0], sides[1]


def parse_side(text: str, columns: Sequence[Any]) -> Terms:
    """Return the terms of "a + b", which have an intercept."""
    if len(sides := _parse(text, tuple(columns))) != 1:
        raise InputError(f"instruments must have the form 'a + z1 + z2', got {text!r}")
    return sides[0]


def split_effects(formula: str) -> tuple[str, Terms]:
    """Split "y ~ x | firm + region:year" into the model and the factors that it absorbs."""
    masked, depth = list(_QUOTED.sub(lambda found: "q" * len(found[0]), formula)), 0
    for place, sign in enumerate(masked):
        depth += (sign in "([{") - (sign in ")]}")
        masked[place] = "q" if depth else sign
    model, *others = "".join(masked).split("|")
    if not others:
        return formula, ()
    if len(others) > 1 or "~" in others[0] or not others[0].strip():
        raise InputError(
            f"the formula must have the form 'y ~ x | firm + year', got {formula!r}; "
            "instruments go in elinfer.iv(..., instruments=)"
        )
    # fixest joins two factors by ^.
    signs = zip(formula[len(model) + 1 :], others[0], strict=True)
    text = "".join(":" if mask == "^" else sign for sign, mask in signs)
    if "[" in _QUOTED.sub("", text):
        raise InputError(
            f"in the formula {formula!r}, slopes are not absorbed; write C(firm):x before the bar"
        )
    return formula[: len(model)], tuple(term for term in parse_side(text, ()) if term)


def factors_of(terms: Iterable[Sequence[Factor]]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term))


def columns_of(terms: Iterable[Sequence[Factor]]) -> list[str]:
    return list(dict.fromkeys(label for factor in factors_of(terms) for label in factor.columns))


@lru_cache(maxsize=64)
def _parse(text: str, columns: tuple[Any, ...]) -> list[Terms]:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    try:
        skeleton, factors = _skeleton(text, columns)
        parsed = _expand(DefaultFormulaParser().get_ast(skeleton), factors)
    except InputError as error:
        raise InputError(f"in the formula {text!r}, {error}") from None
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = re.sub(r"`f\d+`", "a term", str(error).strip().splitlines()[0])
        raise InputError(f"cannot read the formula {text!r}: {reason}") from None
    sides = [parsed.lhs, parsed.rhs] if hasattr(parsed, "lhs") else [parsed]
    return [tuple(sorted((_factors(term, factors) for term in side), key=len)) for side in sides]


def _skeleton(text: str, columns: tuple[Any, ...]) -> tuple[str, dict[str, Factor]]:
    """Write the factors as f0, f1, …, so that formulaic sees no code and no column's name."""
    from formulaic.parser.algos.tokenize import tokenize

    known: dict[str, tuple[str, Factor]] = {}

    def symbol(code: str) -> str:
        factor = Factor(code)
        return known.setdefault(factor.code, (f"f{len(known)}", factor))[0]

    masked = _QUOTED.sub(lambda m: m[0] if m[1] is None else f" {identifier(m[1])} ", text)
    words, responses = [""], []
    for token in tokenize(masked):
        word, kind = token.token, token.kind.value
        if word == "~":
            responses = columns_of([[factor for _, factor in known.values()]])
        if word == ".":
            others = [symbol(identifier(str(each))) for each in columns if each not in responses]
            word = f"({' + '.join(others)})"
        elif kind in ("name", "python"):
            word = symbol(word if kind == "python" or "_quoted_" in word else identifier(word))
        elif kind == "value" and word not in ("0", "1") and words[-1] not in ("**", "^"):
            raise InputError(f"{word} is no term; arithmetic goes inside I(), as in I(x / 2)")
        words.append("%in%" if word == "in" else word)
    return " ".join(words), dict(known.values())


def _factors(term: Any, factors: dict[str, Factor]) -> tuple[Factor, ...]:
    return tuple(factors[each.expr] for each in term.factors if each.expr in factors)


def _expand(root: Any, factors: dict[str, Factor]) -> Any:
    """Apply the operators from the leaves up. A long sum is too deep a tree for recursion."""
    nodes, terms = [root], {}  # type: ignore[var-annotated]
    for node in nodes:
        nodes += getattr(node, "args", ())
    for node in reversed(nodes):
        if not hasattr(node, "args"):
            terms[id(node)] = node.to_terms()
            continue
        operands = [terms[id(each)] for each in node.args]
        if node.operator.symbol not in ("+", "~"):
            _check_operation(node.operator.symbol, operands, factors)
        terms[id(node)] = node.operator.to_terms(*operands, context={})
    return terms[id(root)]


def _check_operation(symbol: str, operands: list[Any], factors: dict[str, Factor]) -> None:
    """Terms form a set, so x*x is x and removing an absent term does nothing. Refuse such cases."""

    def name(term: Any) -> str:
        return ":".join(factor.name for factor in _factors(term, factors))

    left, right = operands if len(operands) == 2 else ((), *operands)
    if symbol == "|":
        raise InputError("| has no meaning here; the form is 'y ~ a + b | firm + year'")
    if symbol == "-":
        if absent := [name(term) for term in right if term not in left and term.degree]:
            raise InputError(
                f"- removes {absent[0]!r}, which is not among the terms before it; "
                "a difference goes inside I(), as in I(a - b)"
            )
        return
    is_power = symbol in ("**", "^")
    for side in [left] if is_power else operands:
        if not side or not all(term.degree for term in side):
            raise InputError(f"{symbol} joins terms, not numbers; arithmetic goes inside I()")
    if is_power:
        power, base = " + ".join(map(str, right)), " + ".join(map(name, left))
        if not power.isdecimal() or not 0 < int(power) <= len(left):
            shown = (
                f"{base if len(left) == 1 else f'({base})'}**{power if power[:1].isdigit() else 2}"
            )
            raise InputError(f"{symbol} crosses different terms; write a power as I({shown})")
        if len(left) ** int(power) > _MAX_PRODUCTS:
            raise InputError(f"{symbol}{power} makes more than {_MAX_PRODUCTS:,} products")
        return
    first, second = ([f for term in side for f in _factors(term, factors)] for side in operands)
    if shared := [factor.name for factor in first if factor in second]:
        raise InputError(
            f"{shared[0]!r} is crossed with itself, which would add nothing; "
            f"write a square as I({shared[0]}**2)"
        )

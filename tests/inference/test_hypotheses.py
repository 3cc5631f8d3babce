import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elinfer
from elinfer.inference.hypotheses import parse

ABC = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a = 2*b, c", ABC, [[1, -2, 0, 0], [0, 0, 1, 0]]),
        ("a = b = c", ABC, [[1, -1, 0, 0], [0, 1, -1, 0]]),
        ("(a + b)/2 - -c*3 = 1e-1", ABC, [[0.5, 0.5, 3, 0.1]]),
        (["a=007", " b = .5 "], ABC, [[1, 0, 0, 7], [0, 1, 0, 0.5]]),
        ("I(x**2) = x", ["x", "I(x ** 2)"], [[-1, 1, 0]]),
        ("`I(x**2)` = x", ["x", "I(x ** 2)"], [[-1, 1, 0]]),
        ('C(g, Treatment("a"))[T.b] = 1', ["C(g, Treatment('a'))[T.b]"], [[1, 1]]),
        ("C(g)[T.a b] = 1", ["C(g)[T.ab]", "C(g)[T.a b]"], [[0, 1, 1]]),
        ("log(`a b`) = a b", ["a b", "log(`a b`)"], [[-1, 1, 0]]),
        ("region = west = 3", ["region = east", "region = west"], [[0, 1, 3]]),
        ("x1 = x10", ["x1", "x10"], [[1, -1, 0]]),
        ("65+ = <18", ["<18", "65+"], [[-1, 1, 0]]),
        ("`1` - `0` = 1", [0, 1], [[-1, 1, 1]]),
        ("`0` = -1", [-1, 0], [[0, 1, -1]]),
        ("`a - b` = `a` - `b`", ["a", "b", "a - b"], [[-1, 1, 1, 0]]),
    ],
)
def test_equations_become_rows(text, names, rows):
    np.testing.assert_allclose(np.column_stack(parse(text, names)), rows)


@given(st.lists(st.text("ab1 -+*=,.()`'", max_size=5), min_size=2, max_size=4, unique=True))
def test_any_label_can_be_quoted(labels):
    first, second = ("`" + label.replace("`", "``") + "`" for label in labels[:2])
    lhs, rhs = parse(f"{first} - 2*{second} = 3", labels)
    assert (lhs.tolist(), rhs.tolist()) == ([[1, -2] + [0] * (len(labels) - 2)], [3])


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        ("1 - 0 = 0", [0, 1], "Put labels in backticks"),
        ("18-24 = 0", ["18-24", "25-34"], "as in `18-24`"),
        ("`25-34` = 18-24", ["18-24", "25-34"], "as in `18-24`"),
        ("a - b = 0", ["a", "b", "a - b"], "as in `a - b`"),
        ("a-b-c", ["a", "c", "a-b", "b-c"], "ambiguous"),
        ("`1` = 0", [1, "1"], "several parameters print as '1'"),
        ("a * b", ABC, "linear"),
        ("1 / a", ABC, "linear"),
        ("a / 0", ABC, "divides by zero"),
        ("a = a", ABC, "no parameter"),
        ("a = d", ABC, "fits at 'd'"),
        ("a =", ABC, "incomplete"),
        ("", ABC, "incomplete"),
        ("(a", ABC, "parentheses"),
        ("__import__('os')", ABC, "no label"),
    ],
)
def test_what_is_ambiguous_or_not_linear_is_refused(text, names, cause):
    with pytest.raises(elinfer.InputError, match=re.escape(cause)):
        parse(text, names)


def test_a_fit_with_numbers_as_labels_takes_them_in_backticks():
    fit = elinfer.mean(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2))))
    assert fit.test("`1` - `0` = 0").statistic == fit.test(0, lhs=[-1, 1]).statistic

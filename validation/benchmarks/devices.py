"""Rows in PyTorch tensors, beside one Gram product on the same device."""

from typing import Any
from unittest.mock import patch

import numpy as np

import elinfer
from validation.benchmarks.bench import Bench, relative_difference

COLUMNS = 10
#: On a GPU, a test of the mean may take so many Gram products.
MOST_PRODUCTS = 10
TOLERANCE = 1e-8


def mean_test(x: Any) -> float:
    return elinfer.mean(x).test(np.ones(COLUMNS)).statistic


def answers(x: Any, y: Any) -> dict[str, Any]:
    fits = {"lm": elinfer.lm(y, x), "glm": elinfer.glm(y > y.mean(), x - 1, family="binomial")}
    found = {name: [fit.test(fit.params + fit.bse).statistic] for name, fit in fits.items()}
    return found | {"mean": mean_test(x), "solve": elinfer.solve(x - 1.01, "et").statistic}


def run(bench: Bench) -> None:
    if not (bench.has("torch") and bench.has("array_api_compat")):
        return
    import torch

    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if has_gpu else "cpu")
    n = bench.size(full=10**8 if has_gpu else 2 * 10**6, quick=200_000)
    generator = torch.Generator(device).manual_seed(0)
    x = torch.empty(n, COLUMNS, dtype=torch.float64, device=device).exponential_(
        generator=generator
    )
    few = x[:100_000]
    y = few[:, 0] + few[:, 1] * x[-100_000:, 2]
    expected = answers(few.cpu().numpy(), y.cpu().numpy())
    # NumPy can view a tensor on the processor, which would leave nothing here to test.
    with patch("elinfer.arrays._HOST_MEMORY", ()):
        found = answers(few, y)
        gap = max(relative_difference(found[name], expected[name]) for name in found)
        where = torch.cuda.get_device_name() if has_gpu else "the processor"
        bench.note(f"The tensors are on {where}. Four models differ from NumPy's by {gap:.0e}.")
        bench.compare(
            f"default test of a mean, {n:,} × {COLUMNS}", lambda: mean_test(x),
            lambda: (x.T @ x).cpu(), "one Gram product", tolerance=None,
            target=1 / MOST_PRODUCTS if has_gpu else None,
        )  # fmt: skip
    if not gap <= TOLERANCE:
        bench.problems.append(f"the answers differ from those in NumPy by {gap:.2g}")

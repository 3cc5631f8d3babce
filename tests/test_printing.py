import io

import numpy as np
import pandas as pd
import pytest

import elinfer


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [
        ("utf-8", ["χ² p-value", "größe", "Δ−ρ", "中"]),
        ("cp1252", ["chi2 p-value", "größe", "Delta-rho", r"\u4e2d"]),
        ("ascii", ["chi2 p-value", r"gr\xf6\xdfe", "Delta-rho", r"\u4e2d"]),
    ],
)
def test_results_print_aligned_in_any_encoding(encoding, shown, monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    fit = elinfer.mean(data.set_axis(["größe", "Δ−ρ", "中"], axis=1), calibration="f")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding))
    print(fit, fit.test(), sep="\n\n", flush=True)
    text = raw.getvalue().decode(encoding)
    assert all(each in text for each in shown)
    _, table, test = (block.splitlines() for block in text.replace("\r", "").split("\n\n"))
    assert len(set(map(len, table))) == 1
    assert len({len(line) - len(line.split("  ")[-1].lstrip()) for line in test[1:]}) == 1
    assert "χ²" in fit.test()._repr_html_()

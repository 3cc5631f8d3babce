import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def people():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n),
            "region": rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2]),
            "sex": rng.choice(["f", "m"], n),
            "w": rng.uniform(2, 6, n),
            "village": np.arange(n) // 8,
            "stratum": np.arange(n) // 80,
        },
        index=np.arange(n)[::-1] + 1000,
    )
    data["y"] = data["age"] / 10 + (data["region"] == "west") + rng.exponential(size=n)
    data["t"] = rng.random(n) < data["age"] / 100
    return data


@pytest.fixture
def means():
    return {"age": 42.0, "region": {"north": 0.4, "south": 0.35, "west": 0.25}}


@pytest.fixture
def columns(people):
    """The columns that `means` speaks of, and their targets."""
    matrix = np.column_stack([people["age"], pd.get_dummies(people["region"])]).astype(float)
    return matrix, np.array([42.0, 0.4, 0.35, 0.25])

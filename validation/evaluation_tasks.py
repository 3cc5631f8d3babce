"""Real data with a model's predictions, and real classification problems as logged bandits."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from validation.peers import least_squares
from validation.populations import data_set


class Task(NamedTuple):
    """What n labels, or n labelled clusters, estimate: a mean, a quantile or a slope on x."""

    population: str
    kind: str
    n: int
    prob: float = 0.5

    @property
    def name(self):
        kind = f"quantile at {self.prob}" if self.kind == "quantile" else self.kind
        return f"{kind}, {self.population}, {self.n}"


#: The method was developed on these.
TUNING = [
    Task("diamond prices", "mean", 30),
    Task("wages", "mean", 50),
    Task("odd digits, a judge that errs one way", "mean", 50),
    Task("a classifier's accuracy", "mean", 100),
    Task("diamond prices", "quantile", 50),
    Task("wages", "quantile", 200, 0.9),
    Task("diamond prices", "lm", 100),
    Task("spam", "logistic", 300),
    Task("schools' scores", "mean", 15),
    Task("schools' passes", "mean", 15),
]
#: These were first run when the method was fixed.
HELD_OUT = [
    Task("house prices", "mean", 30),
    Task("spam", "mean", 60),
    Task("house prices", "quantile", 100, 0.75),
    Task("house prices", "lm", 60),
    Task("odd digits, a judge that errs one way", "logistic", 150),
    Task("schools' scores", "quantile", 20),
    Task("schools' scores", "lm", 20),
]


def classes(name):
    """Return the features and the classes of a data set, in random order."""
    from sklearn.datasets import load_digits

    if name == "digits":
        x, y = load_digits(return_X_y=True)
    else:
        source, column = {
            "jobs": ("modeldata/hpc_data", "class"),
            "leaves": ("modeldata/leaf_id_flavia", "species"),
        }[name]
        data = data_set(source).drop(columns="rownames")
        x, y = data.select_dtypes("number").dropna(axis=1).to_numpy(), data[column].factorize()[0]
    order = np.random.default_rng(0).permutation(len(y))
    return x[order], y[order]


def _predicted(source, response, x, features=None):
    """Train a forest on a third of the rows, or on 1,000, and return the others."""
    from sklearn.ensemble import RandomForestRegressor

    data = data_set(source).sample(frac=1, random_state=0)
    y, cut = data.eval(response).to_numpy(float), min(len(data) // 3, 1000)
    columns = pd.get_dummies(data[features.split()]).to_numpy(float)
    forest = RandomForestRegressor(30, min_samples_leaf=3, random_state=0).fit(
        columns[:cut], y[:cut]
    )
    return data.assign(y=y, guess=forest.predict(columns), x=data.eval(x))[cut:]


@cache
def population(name):
    """Return the columns y, guess and x, and for schools `cluster`."""
    if "digits" in name or "classifier" in name:
        from sklearn.linear_model import LogisticRegression

        x, y = classes("digits")
        chances = LogisticRegression().fit(x[:200] / 16, y[:200]).predict_proba(x[200:] / 16)
        x, y, is_odd = x[200:], y[200:], y[200:] % 2 == 1
        columns = {"y": chances.argmax(axis=1) == y, "guess": chances.max(axis=1)}
        if "odd" in name:  # It calls every odd digit odd, and some even ones too.
            columns = {"y": is_odd, "guess": is_odd | (chances[:, 1::2].sum(axis=1) > 0.4)}
        return pd.DataFrame(columns | {"x": x[:, 42] / 16}, dtype=float)
    if "schools" in name:
        response = "MathAch" if "scores" in name else "MathAch > 10"
        data = _predicted("nlme/MathAchieve", response, "SES", "SES MEANSES Minority Sex")
        return data[["y", "guess", "x"]].assign(cluster=data.School.factorize()[0])
    arguments = {
        "diamond prices": ("ggplot2/diamonds", "price", "carat", "carat cut color clarity"),
        "wages": (
            "AER/CPS1988",
            "wage",
            "education",
            "education experience ethnicity smsa parttime",
        ),
        "spam": (
            "DAAG/spam7",
            "yesno == 'y'",
            "log(`crl.tot`)",
            "crl.tot dollar bang money n000 make",
        ),
        "house prices": (
            "modeldata/ames",
            "Sale_Price",
            "Gr_Liv_Area",
            "Gr_Liv_Area Year_Built Neighborhood Total_Bsmt_SF Garage_Cars",
        ),
    }
    return _predicted(*arguments[name])[["y", "guess", "x"]]


def truth(task):
    data = population(task.population)
    if task.kind in ("lm", "logistic"):
        x, family = (
            np.column_stack([np.ones(len(data)), data.x]),
            "gaussian" if task.kind == "lm" else "binomial",
        )
        return least_squares(data.y.to_numpy(), x, family).estimate[1]
    return (
        data.y.mean()
        if task.kind == "mean"
        else np.quantile(data.y, task.prob, method="inverted_cdf")
    )


@cache
def _members(name):
    return list(population(name).groupby("cluster").indices.values())


def draw(task, rng, unlabelled):
    """Return y, which is missing after the labelled rows, the guesses, regressors and clusters."""
    data, clusters = population(task.population), None
    if "cluster" in data:
        members = _members(task.population)
        chosen = [members[k] for k in rng.integers(len(members), size=task.n + 100)]
        rows, clusters = np.concatenate(chosen), np.arange(len(chosen)).repeat([*map(len, chosen)])
    else:
        rows = rng.integers(len(data), size=task.n + unlabelled)
    y, guess, x = (data[label].to_numpy(float)[rows] for label in ("y", "guess", "x"))
    y = np.where((np.arange(len(y)) if clusters is None else clusters) < task.n, y, np.nan)
    return y, guess, np.column_stack([np.ones(len(x)), x]), clusters


class Bandit(NamedTuple):
    """For each row: its class, the number of classes, and what three classifiers choose."""

    classes: np.ndarray
    count: int
    logging: np.ndarray
    targets: np.ndarray

    @property
    def values(self):
        return (self.targets == self.classes[:, None]).mean(axis=0)

    def log(self, n, exploration, rng):
        """Return rewards, both targets' weights, and the largest weight that there can be."""
        rows = rng.integers(len(self.classes), size=n)
        usual, least = self.logging[rows], exploration / self.count
        chosen = np.where(rng.random(n) < exploration, rng.integers(self.count, size=n), usual)
        chances = least + (1 - exploration) * (chosen == usual)
        weights = (self.targets[rows] == chosen[:, None]) / chances[:, None]
        return 1.0 * (chosen == self.classes[rows]), weights, 1 / least


@cache
def bandit(name):
    """Nearest centroids choose the logged class. A forest and a tree are the new policies."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    x, y = classes(name)
    x, cut, count = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9), len(y) // 3, y.max() + 1
    centres = np.array([x[:cut][y[:cut] == k].mean(axis=0) for k in range(count)])
    logging = np.linalg.norm(x[cut:, None] - centres, axis=2).argmin(axis=1)
    models = RandomForestClassifier(30, random_state=0), DecisionTreeClassifier(random_state=0)
    targets = np.column_stack([each.fit(x[:cut], y[:cut]).predict(x[cut:]) for each in models])
    return Bandit(y[cut:], count, logging, targets)

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax

from elinfer.errors import ConvergenceError, InputError
from elinfer.program.penalties import Ridge
from elinfer.tagging import Classifier
from elinfer.tagging.design import Corpus, build_design
from tests.tagging import toy


def logistic_sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6)) * (rng.random((n, 6)) < 0.6)
    scores = X @ np.random.default_rng(7).normal(size=(6, 3))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), softmax(scores, axis=1)


@pytest.mark.parametrize("divergence", ["et", "el", "hellinger", "chi2", "nonnegative-chi2", 1.5])
def test_on_a_corpus_it_matches_the_cvxpy_primal(divergence):
    corpus = Corpus.join(toy.corpus(5))
    X = build_design(corpus, "paper", 1, None).contexts
    ours, exact = (
        Classifier(divergence, penalty=3, solver=solver).fit(X, corpus.labels)
        for solver in ("auto", "cvxpy-primal")
    )
    assert ours.solution.statistic == pytest.approx(exact.solution.statistic, rel=1e-6)
    np.testing.assert_allclose(ours.predict_weights(X), exact.solution.weights, atol=1e-3)
    assert ours.score(X, corpus.labels) == 1


@pytest.mark.parametrize("has_second", [False, True])
def test_the_closed_form_and_method_two(has_second):
    (X, y, _), (X2, y2, _) = logistic_sample(60), logistic_sample(40, seed=1)
    theta = X2.T @ np.eye(3)[y2] / 40 if has_second else X.T @ np.eye(3)[y] / 60
    expected = X @ np.linalg.solve(X.T @ X + 60 * 3 * 0.02 * np.eye(6), 60 * theta)
    classifier = Classifier("chi2", penalty=Ridge(0.02), intercept=False)
    found = classifier.fit(X, y, theta_from=(X2, y2) if has_second else None).decision_function(X)
    np.testing.assert_allclose(np.diff(found / 3), np.diff(expected), atol=1e-9)


@pytest.mark.parametrize("divergence", ["nonnegative-chi2", "et"])
def test_probabilities_approach_the_true_ones(divergence):
    (X, y, _), (new, _, truth) = logistic_sample(1000), logistic_sample(300, seed=1)
    found = Classifier(divergence).fit(sparse.coo_matrix(X), y).predict_proba(new)
    assert np.abs(found - truth).mean() < 0.04


def test_the_search_shrinks_noise_more_than_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 60)) * np.logspace(0, -2, 60)
    noisy = X[:, 0] + 2 * rng.normal(size=200) > 0
    subtle = X[:, -1] > 0
    rhos = [Classifier("chi2").fit(X, y).solution.rho for y in (noisy, subtle)]
    assert rhos[0] > 20 * rhos[1]


def test_the_search_is_not_held_up_by_one_huge_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = 0.5 * X[:, 0] + X[:, 1] > 0
    X[:, 0] *= 1e4
    assert Classifier("chi2").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.93


def test_dicts_and_frames_are_matrices_with_names():
    X, y, _ = logistic_sample(50)
    labels, frame = np.array(["x", "y", "z"])[y], pd.DataFrame(X, columns=list("abcdef"))
    expected = Classifier(penalty=1).fit(X, labels).predict_proba(X)
    by_name = Classifier(penalty=1).fit(frame, pd.Series(labels))
    np.testing.assert_allclose(by_name.predict_proba(frame[list("fedcba")]), expected)
    rows = frame.to_dict("records")
    from_dicts = Classifier(penalty=1).fit(rows, list(labels))
    found = from_dicts.predict_proba([row | {"new": "value"} for row in rows])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert from_dicts.classes.tolist() == ["x", "y", "z"]
    assert from_dicts.predict([]).shape == (0,)


@pytest.mark.parametrize("y", [["a"], ["a", "a"], ["a", "b"], ["a", "b", "c"]])
def test_tiny_samples(y):
    assert Classifier().fit(np.eye(len(y)), y).predict(np.eye(len(y))).tolist() == y


def test_an_unconverged_fit_is_an_error():
    X, y, _ = logistic_sample(100)
    with pytest.raises(ConvergenceError, match="duality gap"):
        Classifier(penalty=1, solver="ascent").fit((X + 1) * 1e4, y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.eye(2), [0], "each of the 2 rows"),
        (np.eye(2), [0, np.nan], "missing label in row 1"),
        (np.eye(2), [0, "a"], "one kind"),
        ([[0.0], [np.inf]], [0, 1], "row 1"),
        (["some text", "more"], [0, 1], "numbers"),
        ([{"a": None}], [0], "'a' must be"),
    ],
)
def test_bad_samples(X, y, message):
    with pytest.raises(InputError, match=message):
        Classifier().fit(X, y)


def test_bad_use():
    with pytest.raises(InputError, match="not trained"):
        Classifier().predict(np.eye(2))
    with pytest.raises(InputError, match=r"3 columns.*trained on 2"):
        Classifier().fit(np.eye(2), [0, 1]).predict(np.eye(3))
    with pytest.raises(InputError, match="same columns"):
        Classifier().fit(np.eye(2), [0, 1], theta_from=(np.eye(3), [0, 1, 1]))
    with pytest.raises(InputError, match="infinite"):
        Classifier(penalty=Ridge(np.inf)).fit(np.eye(2), [0, 1])


def test_rows_of_the_wrong_kind_and_measurements_as_labels_are_refused():
    X, y, _ = logistic_sample(60)
    classifier = Classifier().fit(X, y.astype(float))
    for rows in ({"a": 1}, iter([{"a": 1}])):
        with pytest.raises(TypeError, match="a list of rows"):
            classifier.predict(rows)
    with pytest.raises(InputError, match="have no names"):
        classifier.predict([{"a": 1}])
    with pytest.raises(InputError, match="like a measurement"):
        Classifier().fit(X, X.sum(axis=1))

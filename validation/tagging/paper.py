"""The paper's experiment: samples of 10,000 tokens of the Treebank, split 75/25."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import sparse

from elinfer.program.shrinkage import ledoit_wolf
from elinfer.tagging import Classifier, MostFrequentTagger
from elinfer.tagging.design import Corpus, build_design
from elinfer.tagging.hashing import mix, salt

THRESHOLD = 10
CLASSIFIERS = {
    "closed form (χ²)": "chi2",
    "non-negative χ²": "nonnegative-chi2",
    "Cressie–Read, α = 1.5": 1.5,
    "MaxEnt": "et",
    "Hellinger": "hellinger",
    "Kullback": "el",
}


def literal_recipe(contexts, labels, n_training: int, power: int) -> np.ndarray:
    """Follow section 4.2 to the letter, and return the predicted tag of every token.

    θ is the mean over the whole sample, test tags included.
    """
    n, d = contexts.shape
    n_tags, entries = labels.max() + 1, contexts.tocoo()
    pairs = sparse.csr_array(
        (entries.data, (entries.row, entries.col * n_tags + labels[entries.row])), (n, d * n_tags)
    )
    kept = np.flatnonzero(pairs.sum(axis=0) > THRESHOLD)
    features = pairs[:, kept].toarray()
    rows = features[:n_training] - features.mean(axis=0)
    covariance = rows.T @ rows / n_training
    fourth = np.mean(np.sum(rows**2, axis=1) ** 2)
    rho = ledoit_wolf(np.trace(covariance), np.sum(covariance**2), fourth, n_training, len(kept))
    direction = -rows.mean(axis=0)
    for _ in range(power):
        direction = np.linalg.solve(covariance + rho * np.eye(len(kept)), direction)
    multiplier = np.zeros(d * n_tags)
    multiplier[kept] = direction
    return (contexts @ multiplier.reshape(d, n_tags)).argmax(axis=1)


def _classify(contexts, labels, n_training: int, divergence, min_count: int = 1) -> np.ndarray:
    seen = np.bincount(contexts[:n_training].indices, minlength=contexts.shape[1]) >= min_count
    contexts = contexts[:, seen]
    classifier = Classifier(divergence, tolerance=1e-4)
    return classifier.fit(contexts[:n_training], labels[:n_training]).predict(contexts)


def _predictions(paper, richer, words, labels, cut: int):
    for name, power in (("literal recipe", 2), ("literal recipe, with exponent −1", 1)):
        yield (name, "paper's, count > 10"), literal_recipe(paper, labels, cut, power)
    pairs = zip(words[:cut], map(str, labels[:cut]), strict=True)
    baseline = MostFrequentTagger().fit([list(pairs)])
    yield ("most frequent tag", "the word"), np.array([int(tag) for _, tag in baseline.tag(words)])
    thresholded = _classify(paper, labels, cut, "chi2", THRESHOLD + 1)
    yield ("closed form (χ²)", "paper's, count > 10"), thresholded
    for name, divergence in CLASSIFIERS.items():
        yield (name, "paper's"), _classify(paper, labels, cut, divergence)
    for name in ("closed form (χ²)", "non-negative χ²"):
        yield (name, "default, without lexicon"), _classify(richer, labels, cut, CLASSIFIERS[name])


def _paper_contexts(corpus: Corpus):
    """Leave out the tagger's feature for "no capital", which the paper does not have."""
    design = build_design(corpus, "paper", 1, None)
    return design.contexts[:, design.keys != mix(salt("capital"), np.uint64(1))]


def protocol(sentences, n_samples: int, size: int) -> pd.DataFrame:
    """Return the mean accuracy of each method. Tokens are drawn singly, so there is no history."""
    corpus = Corpus.join(sentences)
    words = np.array([word for sentence in sentences for word, _ in sentence], dtype=object)
    paper = _paper_contexts(corpus)
    design = build_design(corpus, "default", 1, None)
    richer = design.contexts[:, ~design.is_lexical]  # The lexicon would have seen the test tags.
    rng, cut, scores = np.random.default_rng(0), size * 3 // 4, defaultdict(list)
    for _ in range(n_samples):
        rows = rng.choice(len(words), size, replace=False)
        labels = corpus.labels[rows]
        for key, found in _predictions(paper[rows], richer[rows], list(words[rows]), labels, cut):
            scores[key].append([100 * part.mean() for part in np.split(found == labels, [cut])])
    return pd.DataFrame(
        [
            (*key, *np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1)[1])
            for key, runs in scores.items()
        ],
        columns=["method", "features", "training, %", "test, %", "test, s.d."],
    )

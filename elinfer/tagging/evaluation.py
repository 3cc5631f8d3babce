"""How good a tagger is. Errors cluster within sentences, so sentences are the unit of inference."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import trange

import elinfer
from elinfer.data.sample import check_level
from elinfer.errors import InputError, check_count
from elinfer.tagging.baseline import MostFrequentTagger
from elinfer.tagging.sentences import TaggedSentence, as_tagged, normal_form, untag
from elinfer.tagging.tagger import Tagger

_KINDS = ("all", "known", "unknown")


def _mean_by_sentence(values: pd.Series, sentences: pd.Series) -> Any:
    """Return the fit of a mean, or None if every sentence has the same mean."""
    if values.astype(float).groupby(sentences).mean().nunique() < 2:
        return None
    return elinfer.mean(values.to_numpy(float), clusters=sentences.to_numpy())


def _interval(fit: Any, alpha: float) -> tuple[float, float]:
    check_level(alpha)
    low, high = (math.nan, math.nan) if fit is None else np.ravel(fit.conf_int(alpha))
    return float(low), float(high)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A tagger's answers beside the right ones.

    Attributes
    ----------
    words : DataFrame
        A row for each word: ``sentence``, ``word``, ``gold``, ``predicted``, ``right``, and if they
        apply ``known`` and ``fold``.
    """

    words: pd.DataFrame

    def _part(self, kind: str) -> pd.DataFrame:
        if kind not in _KINDS:
            raise InputError(f"words must be one of {', '.join(_KINDS)}, got {kind!r}")
        if kind == "all":
            return self.words
        if "known" not in self.words:
            raise InputError(
                "this tagger cannot say which words it knows; give evaluate `training`"
            )
        return self.words[self.words["known"] == (kind == "known")]

    @property
    def accuracy(self) -> float:
        """The share of words with the right tag."""
        return float(self.words["right"].mean())

    @property
    def known_accuracy(self) -> float:
        """The accuracy on words of the training corpus; NaN if there are none."""
        return float(self._part("known")["right"].mean())

    @property
    def unknown_accuracy(self) -> float:
        """The accuracy on other words; NaN if there are none."""
        return float(self._part("unknown")["right"].mean())

    @property
    def sentence_accuracy(self) -> float:
        """The share of sentences with every tag right."""
        return float(self.words.groupby("sentence")["right"].all().mean())

    @property
    def fold_accuracies(self) -> list[float]:
        """The accuracy on each fold of `cross_validate`."""
        if "fold" not in self.words:
            return [self.accuracy]
        return self.words.groupby("fold")["right"].mean().tolist()

    def conf_int(self, alpha: float = 0.05, words: str = "all") -> tuple[float, float]:
        """Return an empirical likelihood interval for accuracy on all, known or unknown words.

        It is NaN if all sentences have the same accuracy, as they then show no sampling error.
        """
        part = self._part(words)
        fit = _mean_by_sentence(part["right"], part["sentence"])
        low, high = np.clip(_interval(fit, alpha), 0, 1)
        return float(low), float(high)

    def confusions(self, limit: int | None = 10) -> pd.DataFrame:
        """Return the commonest mistakes, each with the word that it befalls most often."""
        wrong = self.words[~self.words["right"]].groupby(["gold", "predicted"])["word"]
        table = wrong.agg(count="size", example=lambda words: words.value_counts().index[0])
        return table.sort_values("count", ascending=False, kind="stable").reset_index()[:limit]

    def summary(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the count, accuracy and interval of all, known and unknown words."""
        parts = {kind: self._part(kind) for kind in (_KINDS if "known" in self.words else ["all"])}
        rows = [(len(p), p["right"].mean(), *self.conf_int(alpha, k)) for k, p in parts.items()]
        return pd.DataFrame(rows, list(parts), ["words", "accuracy", "lower", "upper"])

    def __repr__(self) -> str:
        return f"<Evaluation: accuracy {self.accuracy:.2%} on {len(self.words):,} words>"

    def __str__(self) -> str:
        return self.summary().to_string(float_format="{:.2%}".format, na_rep="-")


@dataclass(frozen=True)
class Comparison:
    """The answer of `compare`.

    Attributes
    ----------
    difference : float
        The first accuracy minus the second.
    lower, upper : float
        Its confidence interval; NaN if every sentence shows the same difference.
    pvalue : float
        For the hypothesis of no difference.
    error_reduction : float
        The share of the second tagger's errors that the difference amounts to.
    """

    difference: float
    lower: float
    upper: float
    pvalue: float
    error_reduction: float

    def __str__(self) -> str:
        interval = "" if math.isnan(self.lower) else f" [{self.lower:+.2%}, {self.upper:+.2%}]"
        size = "< 1e-300" if self.pvalue < 1e-300 else f"= {self.pvalue:.3g}"
        test = "" if math.isnan(self.pvalue) else f", p {size}"
        return f"difference in accuracy {self.difference:+.2%}{interval}{test}"


def evaluate(
    tagger: Any, gold: Iterable[TaggedSentence], *, training: Iterable[TaggedSentence] | None = None
) -> Evaluation:
    """Tag the words of `gold`, and set the answers beside its tags.

    Parameters
    ----------
    tagger : TaggerI
        Any tagger with ``tag_sents``.
    gold : lists of (word, tag)
        A word whose tag is None is context, and is not scored.
    training : lists of (word, tag), optional
        The corpus that decides which words are known. elinfer's taggers remember theirs.

    Examples
    --------
    >>> from elinfer.tagging import MostFrequentTagger, evaluate
    >>> corpus = [[("fish", "NOUN"), ("eat", "VERB"), ("flies", "NOUN")]]
    >>> baseline = MostFrequentTagger().fit(corpus)
    >>> result = evaluate(baseline, [[("flies", "NOUN"), ("buzz", "VERB")]])
    >>> result.accuracy, result.known_accuracy, result.unknown_accuracy
    (0.5, 1.0, 0.0)
    """
    if not hasattr(tagger, "tag_sents"):
        raise TypeError(
            f"tagger must be a trained tagger, such as Tagger.load(path), "
            f"got {type(tagger).__name__}"
        )
    gold = as_tagged(gold, "gold")
    tagged = list(tagger.tag_sents(untag(gold)))
    lengths = [len(sentence) for sentence in gold]
    if [len(sentence) for sentence in tagged] != lengths:
        raise InputError("the tagger did not return one tag for each word")
    rows = [
        (number, word, tag, found or "", tag == found)
        for number, (sentence, answer) in enumerate(zip(gold, tagged, strict=True))
        for (word, tag), (_, found) in zip(sentence, answer, strict=True)
        if tag
    ]
    words = pd.DataFrame(rows, columns=["sentence", "word", "gold", "predicted", "right"])
    vocabulary = tagger if training is None else MostFrequentTagger().fit(training)
    if hasattr(vocabulary, "knows"):
        words["known"] = vocabulary.knows(words["word"].tolist())
    return Evaluation(words)


def compare(first: Evaluation, second: Evaluation, alpha: float = 0.05) -> Comparison:
    """Compare two taggers word by word, on the same sentences.

    Examples
    --------
    >>> from elinfer.tagging import MostFrequentTagger, compare, evaluate
    >>> gold = [[("fish", "NOUN"), ("eat", "VERB")], [("fish", "NOUN"), ("swim", "VERB")]] * 20
    >>> both, one = (evaluate(MostFrequentTagger().fit(gold[:n]), gold) for n in (2, 1))
    >>> result = compare(both, one)
    >>> result.difference, result.pvalue < 0.05
    (0.25, True)
    """
    if not (isinstance(first, Evaluation) and isinstance(second, Evaluation)):
        raise TypeError("compare takes two results of evaluate or cross_validate")
    one, other = (
        words[["sentence", "gold"]].assign(word=words["word"].map(normal_form))
        for words in (first.words, second.words)
    )
    if not one.equals(other):
        raise InputError("a paired comparison needs two evaluations on the same sentences")
    gains = first.words["right"].astype(int) - second.words["right"].astype(int)
    fit, difference = _mean_by_sentence(gains, first.words["sentence"]), float(gains.mean())
    pvalue = 1.0 if difference == 0 else math.nan if fit is None else float(fit.test(0).pvalue)
    reduction = difference / (1 - second.accuracy) if second.accuracy < 1 else math.nan
    return Comparison(difference, *_interval(fit, alpha), pvalue, reduction)


def cross_validate(
    sentences: Iterable[TaggedSentence],
    make_tagger: Callable[[], Any] = Tagger,
    *,
    folds: int = 10,
    rng: Any = None,
    progress: bool = False,
) -> Evaluation:
    """Tag each fold of a corpus with a tagger that was trained on the others.

    Intervals reflect the sampling of the test sentences, and not that of the training ones.

    Parameters
    ----------
    sentences : lists of (word, tag)
    make_tagger : callable
        Returns a new tagger with ``fit`` and ``tag_sents``, as ``lambda: Tagger("et")`` does.
    folds : int
    rng : int or Generator, optional
        Deal sentences into folds at random. By default a fold is a run of sentences, so that few
        documents are on both sides.
    progress : bool
        Count the folds on standard error.

    Examples
    --------
    >>> from elinfer.tagging import MostFrequentTagger, cross_validate
    >>> corpus = [[("fish", "NOUN"), (verb, "VERB")] for verb in ["eat", "swim", "eat"]]
    >>> cross_validate(corpus, MostFrequentTagger, folds=3).fold_accuracies
    [1.0, 0.5, 1.0]
    """
    corpus = as_tagged(sentences)
    check_count("folds", folds, 2)
    if folds > len(corpus):
        raise InputError(f"{len(corpus)} sentences are too few for {folds} folds")
    if not callable(make_tagger):
        raise TypeError("make_tagger must return a new tagger, as Tagger or lambda: Tagger() does")
    fold_of = np.arange(len(corpus)) * folds // len(corpus)
    if rng is not None:
        fold_of = np.random.default_rng(rng).permutation(fold_of)
    parts = []
    for fold in trange(folds, desc="cross-validating", unit=" folds", disable=not progress):
        training = [corpus[i] for i in np.flatnonzero(fold_of != fold)]
        tested, tagger = np.flatnonzero(fold_of == fold), make_tagger()
        tagger.fit(training)
        words = evaluate(tagger, [corpus[i] for i in tested], training=training).words
        parts.append(words.assign(sentence=tested[words["sentence"]], fold=fold))
    return Evaluation(pd.concat(parts).sort_values("sentence", kind="stable", ignore_index=True))

"""Self-training: learning from sentences that the tagger has tagged itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elinfer.arrays import Array
from elinfer.errors import InputError, check_count
from elinfer.tagging.design import Corpus
from elinfer.tagging.features import Background
from elinfer.tagging.selection import SELECTIONS, select
from elinfer.tagging.sentences import TaggedSentence, Words, as_tagged, as_unlabelled, untag
from elinfer.tagging.tagger import Tagger
from elinfer.tagging.training import learn_backgrounds, train

_HELD_OUT_RUN, _HELD_OUT_EVERY = 10, 5
_CANDIDATES_A_WORD = 10


class Step(NamedTuple):
    """One attempt to improve the tagger."""

    step: str
    words_added: int
    accuracy: float
    kept: bool


@dataclass(frozen=True)
class SelfTraining:
    """The answer of `self_train`.

    Attributes
    ----------
    tagger : Tagger
        The tagger with every step that was kept.
    start_accuracy, accuracy : float
        Accuracy on the held-out sentences, before and after. They chose the steps, so `accuracy`
        is optimistic: judge the tagger on other sentences.
    history : DataFrame
        Each step, its held-out accuracy, and whether it was kept.
    """

    tagger: Tagger
    steps: tuple[Step, ...] = field(repr=False)

    @property
    def start_accuracy(self) -> float:
        return self.steps[0].accuracy

    @property
    def accuracy(self) -> float:
        return [step.accuracy for step in self.steps if step.kept][-1]

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.steps)

    def __str__(self) -> str:
        return self.history.to_string(index=False, float_format="{:.2%}".format)


@dataclass
class _Learner:
    """Labelled sentences, and what is known of the words of the unlabelled text."""

    template: Tagger
    labelled: Sequence[TaggedSentence]
    progress: bool
    backgrounds: list[Background] | None = None

    def learn_words(self, unlabelled: Sequence[Words]) -> None:
        corpus, settings = Corpus.join(self.labelled), self.template.settings
        self.backgrounds = learn_backgrounds(corpus, unlabelled, settings, self.progress)

    def fit(self, name: str, automatic: Sequence[TaggedSentence] = ()) -> Tagger:
        corpus, title = Corpus.join(self.labelled, [], automatic), name if self.progress else None
        model = train(corpus, self.template.settings, self.backgrounds, title)
        return self.template._with_model(model, self.labelled)


class _Judge:
    """Keeps the best tagger so far, by its answers on held-out sentences."""

    def __init__(self, start: Tagger, held_out: Sequence[TaggedSentence], guarded: bool) -> None:
        self._held_out, self._guarded = held_out, guarded
        self.best, self._right = start, self._mark(start)
        self.steps = [Step("start", 0, float(self._right.mean()), True)]

    def _mark(self, tagger: Tagger) -> Array:
        return np.array(list(map(str.__eq__, *tagger._gold_and_predicted(self._held_out))))

    def keeps(self, name: str, candidate: Tagger, words_added: int = 0) -> bool:
        right = self._mark(candidate)
        gain, changed = right.sum() - self._right.sum(), np.sum(right != self._right)
        # Word features nearly always help. Self-tagged sentences do harm about as often as good,
        # so their gain must exceed its standard error.
        is_better = gain > math.sqrt(changed) if words_added else gain >= 0
        kept = bool(is_better) or not self._guarded
        self.steps.append(Step(name, words_added, float(right.mean()), kept))
        if kept:
            self.best, self._right = candidate, right
        return kept


def self_train(
    labelled: Iterable[TaggedSentence],
    unlabelled: Iterable[Words],
    *,
    held_out: Iterable[TaggedSentence] | None = None,
    tagger: Tagger | None = None,
    selection: str = "confidence",
    rounds: int = 3,
    words_per_round: int | None = None,
    length_weight: float = 3.0,
    word_features: bool = True,
    guarded: bool = True,
    progress: bool = False,
) -> SelfTraining:
    """Improve a tagger with unlabelled text, keeping only the steps that do no harm.

    The first step learns word features from the text. Each round then tags the text, adds the best
    sentences to the corpus and trains again. The selections are those of Outahajala, Benajiba,
    Rosso and Zenkouar, "Using confidence and informativeness criteria to improve POS-tagging in
    Amazigh".

    Parameters
    ----------
    labelled : lists of (word, tag)
    unlabelled : lists of words
    held_out : lists of (word, tag), optional
        Sentences that judge each step. By default a fifth of `labelled` does, and the steps that
        were kept are then repeated with all of it.
    tagger : Tagger, optional
        Supplies the settings. It is not changed.
    selection : {"confidence", "confidence-length", "unknown-words", "random"}
        ``"confidence"`` ranks sentences by the mean confidence of their words.
        ``"confidence-length"`` adds `length_weight` times their length over the longest.
        ``"unknown-words"`` takes unknown words in order of confidence, gives each its commonest
        predicted tag, and adds the most confident sentence that has it.
    rounds : int
        The number of rounds; 0 leaves only the word features.
    words_per_round : int, optional
        By default half as many as are labelled.
    length_weight : float
        The weight of length in ``"confidence-length"``.
    word_features : bool
        Whether to try word features first.
    guarded : bool
        Keep the word features only if held-out accuracy does not fall, and a round only if it
        rises by more than a standard error. False keeps every step.
    progress : bool
        Count the solver's passes on standard error.

    Examples
    --------
    >>> from elinfer.tagging import self_train
    >>> nouns, verbs = "dog cat bird cow fox".split(), "runs eats sings sits hides".split()
    >>> labelled = [[("the", "DET"), (n, "NOUN"), (v, "VERB")] for n, v in zip(nouns, verbs)]
    >>> result = self_train(labelled, [["the", "horse", "jumps"], ["the", "hen", "eats"]], rounds=1)
    >>> result.accuracy >= result.start_accuracy
    True
    >>> result.tagger.tag(["the", "horse", "sings"])
    [('the', 'DET'), ('horse', 'NOUN'), ('sings', 'VERB')]
    """
    if selection not in SELECTIONS:
        raise InputError(f"selection {selection!r} is unknown: use one of {', '.join(SELECTIONS)}")
    check_count("rounds", rounds, 0)
    if words_per_round is not None:
        check_count("words_per_round", words_per_round)
    if not 0 <= length_weight < math.inf:
        raise InputError(f"length_weight must be finite and not negative, got {length_weight}")
    if not isinstance(tagger, Tagger | None):
        raise TypeError(f'tagger must be a Tagger, such as Tagger("et"), got {tagger!r}')
    everything, text = as_tagged(labelled, "labelled"), as_unlabelled(unlabelled)
    training, judges = (
        _split(everything) if held_out is None else (everything, as_tagged(held_out, "held_out"))
    )
    learner = _Learner(tagger or Tagger(), training, progress)
    judge = _Judge(learner.fit("start"), judges, guarded)
    if word_features:
        learner.learn_words(text)
        if not judge.keeps("word features", learner.fit("word features")):
            learner.backgrounds = None
    rank = partial(select, selection=selection, length_weight=length_weight)
    budget = words_per_round or math.ceil(sum(map(len, training)) / 2)
    kept = _run_rounds(learner, judge, text, rank, rounds, budget)
    if held_out is not None:
        return SelfTraining(judge.best, tuple(judge.steps))
    learner.labelled = everything
    if learner.backgrounds is not None:
        learner.learn_words(text)
    final = learner.fit("all labelled sentences")
    if kept:  # Tagged afresh: the tags of a weaker tagger would hold this one back.
        final = learner.fit("with the kept rounds", list(rank(final, kept).values()))
    return SelfTraining(final, tuple(judge.steps))


def _run_rounds(
    learner: _Learner, judge: _Judge, text: list[list[str]], rank: Any, rounds: int, budget: int
) -> list[list[str]]:
    """Return the sentences of the rounds that were kept."""
    rng = np.random.default_rng(learner.template.settings.rng)
    pool = [text[i] for i in rng.permutation(len(text))]
    automatic: list[TaggedSentence] = []
    for number in range(1, rounds + 1):
        # A round chooses among a bounded part of the text, so that its cost follows the corpus.
        candidates = _within(dict(enumerate(pool)), _CANDIDATES_A_WORD * budget).values()
        chosen = _within(rank(judge.best, list(candidates)), budget)
        if not chosen:
            break
        name, added = f"round {number}", list(chosen.values())
        if judge.keeps(name, learner.fit(name, automatic + added), sum(map(len, added))):
            automatic += added
        pool = [words for i, words in enumerate(pool) if i not in chosen]
    return untag(automatic)


def _split(sentences: list[TaggedSentence]) -> tuple[list, list]:
    """Hold out every fifth run of sentences."""
    if len(sentences) < _HELD_OUT_EVERY:
        raise InputError(
            f"labelled has {len(sentences)} sentences; holding some out takes at least "
            f"{_HELD_OUT_EVERY}, or give held_out"
        )
    run = min(_HELD_OUT_RUN, len(sentences) // _HELD_OUT_EVERY)
    parts: tuple[list, list] = [], []
    for i, sentence in enumerate(sentences):
        parts[(i // run + 1) % _HELD_OUT_EVERY == 0].append(sentence)
    return parts


def _within(sentences: dict[int, Sequence], budget: int) -> dict[int, Sequence]:
    """Return the first sentences, up to the one that fills the budget of words."""
    count = np.searchsorted(np.cumsum([len(each) for each in sentences.values()]), budget) + 1
    return dict(islice(sentences.items(), int(count)))

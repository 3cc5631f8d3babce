"""The part-of-speech tagger."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from nltk.metrics import ConfusionMatrix
from nltk.tag.api import TaggerI

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.program.divergences import CressieRead, DivergenceLike, as_divergence
from elinfer.program.penalties import Ridge
from elinfer.tagging.conllu import COLUMNS
from elinfer.tagging.decoding import UNTAGGED
from elinfer.tagging.design import Corpus
from elinfer.tagging.fitting import PenaltyLike
from elinfer.tagging.model import TaggerModel, batches, log_products
from elinfer.tagging.model_file import read_model, write_model
from elinfer.tagging.segmentation import Segmenter, split, written_sentences
from elinfer.tagging.sentences import (
    Sentence,
    TaggedSentence,
    Token,
    Words,
    as_partly_tagged,
    as_sentences,
    as_tagged,
    as_unlabelled,
    as_words,
    text_of,
    tokens_of,
    untag,
    words_of,
)
from elinfer.tagging.spelling import spell
from elinfer.tagging.training import Settings, learn_backgrounds, train
from elinfer.tagging.typography import familiar_words

if TYPE_CHECKING:
    import pandas as pd


class Prediction(NamedTuple):
    """A tagged sentence, with the chance that each tag is right and that all of them are."""

    words: list[str]
    tags: list[str]
    confidences: Array
    probability: float


class Tagger(TaggerI):
    """A part-of-speech tagger for any language, trained by generalized empirical likelihood.

    It is an NLTK ``TaggerI``.

    Parameters
    ----------
    divergence : str, float or CressieRead
        ``"nonnegative-chi2"`` (sparsemax) is the fastest and gives the smallest models. ``"chi2"``
        is the closed form, ``"et"`` MaxEnt, ``"el"`` Kullback; or ``"hellinger"``, or any α.
    penalty : str, float or Ridge
        ``"auto"`` follows the size of the features. ``"held-out"`` searches on held-out training
        sentences. ``"ledoit-wolf"`` or ``Ridge()`` is Ledoit and Wolf's choice, and ``Ridge(rho)``
        sets ρ. A number is a = nKρ, for n words and K tags.
    features : {"default", "paper"}
        ``"paper"`` has only five words, two suffixes, digit, capital, first and last.
    min_count : int
        Features seen fewer times are left out.
    history : bool
        Whether the two previous tags are features.
    beam : int
        How many histories the search keeps, up to 100.
    rng : int
        Shuffles the words in training.

    Attributes
    ----------
    column : {"upos", "xpos", "feats"}
        The CoNLL-U column of this model's tags: by default, the one that its corpus was read from.
        It is saved with the model.

    Examples
    --------
    >>> from elinfer.tagging import Tagger
    >>> corpus = [
    ...     [("the", "DET"), ("dog", "NOUN"), ("barks", "VERB")],
    ...     [("a", "DET"), ("cat", "NOUN"), ("sleeps", "VERB")],
    ...     [("the", "DET"), ("bird", "NOUN"), ("sings", "VERB")],
    ... ]
    >>> tagger = Tagger().fit(corpus)
    >>> tagger.tag(["a", "horse", "runs"])
    [('a', 'DET'), ('horse', 'NOUN'), ('runs', 'VERB')]
    >>> tagger.save("tiny.model")
    >>> Tagger.load("tiny.model").accuracy(corpus)
    1.0
    """

    def __init__(
        self,
        divergence: DivergenceLike = "nonnegative-chi2",
        *,
        penalty: PenaltyLike = "auto",
        features: str = "default",
        min_count: int = 1,
        history: bool = True,
        beam: int = 5,
        rng: int = 0,
    ) -> None:
        chosen = as_divergence(divergence)
        if not isinstance(chosen, CressieRead):
            raise InputError(f"a tagger needs a Cressie–Read divergence, got {chosen.name}")
        self.settings = Settings(chosen, penalty, features, min_count, bool(history), beam, rng)
        self._model: TaggerModel | None = None
        self._column: str | None = None
        self._corpus_column = "upos"
        # The segmenter is learned when it is first needed, and until then the text is kept.
        self._written: list[tuple[Token, ...]] = []
        self._learned: Segmenter | None = None

    @property
    def column(self) -> str:
        return self._column or self._corpus_column

    @column.setter
    def column(self, name: str) -> None:
        self._column = name

    def __repr__(self) -> str:
        state = "untrained" if self._model is None else f"{len(self.tags)} tags"
        return f"<Tagger: {self.settings.divergence.name}, {state}>"

    def fit(
        self,
        sentences: Iterable[TaggedSentence],
        *,
        unlabelled: Iterable[Words] | None = None,
        theta_from: Iterable[TaggedSentence] | None = None,
        progress: bool = False,
    ) -> "Tagger":
        """Train, forgetting any earlier training, and return the tagger.

        Parameters
        ----------
        sentences : lists of (word, tag)
            The corpus. A word whose tag is None serves only as context. If the sentences are from
            `read_corpus` and have their text, the tagger also learns to split text as they do.
        unlabelled : lists of words, optional
            Text to learn word features from. `self_train` also checks that they help.
        theta_from : lists of (word, tag), optional
            A second corpus, whose feature means θ replace those of the first (Method 2).
        progress : bool
            Count the solver's passes on standard error.
        """
        second = [] if theta_from is None else as_tagged(theta_from, "theta_from")
        given = as_partly_tagged(sentences)
        corpus = Corpus.join(as_tagged(given), second)
        backgrounds = None
        if unlabelled is not None:
            text = as_unlabelled(unlabelled)
            backgrounds = learn_backgrounds(corpus, text, self.settings, progress)
        model = train(corpus, self.settings, backgrounds, "training" if progress else None)
        self._adopt(model, given)
        return self

    def _adopt(self, model: TaggerModel, sentences: Sequence[TaggedSentence]) -> None:
        columns = (each.column for each in sentences if isinstance(each, Sentence))
        self._model, self._corpus_column = model, next(columns, "upos")
        self._written, self._learned = written_sentences(sentences), None

    @property
    def _segmenter(self) -> Segmenter | None:
        if written := self._written:
            self._learned, self._written = Segmenter.learn(written), []
        return self._learned

    @property
    def _trained(self) -> TaggerModel:
        if self._model is None:
            raise InputError("the tagger is not trained: call fit, or use Tagger.load")
        return self._model

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags of the training corpus, sorted."""
        return self._trained.tags

    def tag(self, tokens: Words) -> list[tuple[str, str]]:
        """Return each word of a sentence with its most probable tag."""
        words = as_words(tokens, "tokens")
        return list(zip(words, self._trained.best_tags(spell([words])), strict=True))

    def tag_sents(self, sentences: Iterable[Words]) -> list[list[tuple[str, str]]]:
        """Tag many sentences, faster than one by one."""
        model, tagged = self._trained, []
        for batch, text in batches(as_sentences(sentences)):
            tags = model.best_tags(text)
            tagged += [list(zip(words, islice(tags, len(words)), strict=True)) for words in batch]
        return tagged

    def predict_proba(self, words: Words) -> "pd.DataFrame":
        """Return calibrated probabilities: a row for each word, and a column for each tag."""
        import pandas as pd

        words = as_words(words)
        table = self._trained.probabilities(spell([words]))
        return pd.DataFrame(table, pd.Index(words, dtype=object), list(self.tags))

    def predict_sents(self, sentences: Iterable[Words]) -> list[Prediction]:
        """Return each sentence's tags, with calibrated probabilities that they are right."""
        return self._predict(as_sentences(sentences), repeat(None))

    def _predict(self, sentences: Sequence[Words], tags: Iterator[str | None]) -> list[Prediction]:
        """`tags` has an entry for each word: the tag to keep, or None."""
        model, predictions = self._trained, []
        numbers: dict[str | None, int] = {tag: number for number, tag in enumerate(model.tags)}
        for batch, text in batches(sentences):
            kept = list(islice(tags, text.starts[-1]))
            given = np.array([numbers.get(tag, UNTAGGED) for tag in kept], np.int64)
            table = model.probabilities(text, given)
            found = [
                tag or model.tags[i] for tag, i in zip(kept, table.argmax(axis=1), strict=True)
            ]
            confidences = np.where([tag is None for tag in kept], table.max(axis=1), 1.0)
            wholes = np.exp(model.sentence_exponent * log_products(confidences, text))
            for words, start, whole in zip(batch, text.starts, wholes, strict=False):
                span = slice(start, start + len(words))
                # All tags cannot be right more often than the least certain one.
                whole = float(confidences[span].min(initial=whole))
                predictions.append(Prediction(list(words), found[span], confidences[span], whole))
        return predictions

    def _annotate(
        self, sentences: Sequence[TaggedSentence], is_raw: bool = False
    ) -> tuple[list[Sentence], list[Prediction]]:
        """Fill in the tags that are None. Running text may have other quotes than the corpus."""
        written, words = list(map(tokens_of, sentences)), untag(sentences)
        read = words
        # CoNLL-U that was made from raw text must be read as that text was.
        if is_raw or self._written or self._learned:
            familiar = familiar_words(written, self.knows)
            read = [respelled or own for respelled, own in zip(familiar, words, strict=True)]
        answers = self._predict(read, (tag for sentence in sentences for _, tag in sentence))
        answers = [each._replace(words=own) for each, own in zip(answers, words, strict=True)]
        tagged = [
            Sentence(zip(each.words, each.tags, strict=True), tokens, self.column)
            for each, tokens in zip(answers, written, strict=True)
        ]
        return tagged, answers

    def complete(self, sentences: Iterable[TaggedSentence]) -> list[Sentence]:
        """Tag the words whose tag is None. The other tags are kept, and guide their neighbours.

        Examples
        --------
        >>> from elinfer.tagging import Tagger
        >>> tagger = Tagger().fit([[("we", "PRON"), ("fish", "VERB")]])
        >>> tagger.complete([[("we", None), ("fish", "NOUN")]])
        [[('we', 'PRON'), ('fish', 'NOUN')]]
        """
        return self._annotate(as_partly_tagged(sentences))[0]

    def split_text(self, text: str, *, wrapped: bool = True) -> list[list[str]]:
        """Return the words of each sentence of running text, split as by `tag_text`."""
        return untag(self._split(text, wrapped))

    @property
    def has_splitter(self) -> bool:
        """Whether its corpus had running text, from which it learnt where sentences end."""
        return self._segmenter is not None

    def split_sentences(self, text: str, *, wrapped: bool = True) -> list[str]:
        """Return each sentence of running text as it is written, with the spaces after it."""
        return [text_of(each.tokens) for each in self._split(text, wrapped)]

    def _split(self, text: str, wrapped: bool) -> list[Sentence]:
        self._trained  # noqa: B018  An untrained tagger must not fall back on NLTK's rules.
        return [
            Sentence(zip(words_of(tokens), repeat(None)), tokens)
            for tokens in split(text, self._segmenter, wrapped)
        ]

    def tag_text(self, text: str, *, wrapped: bool = True) -> list[Sentence]:
        """Split running text into sentences and words, and tag them.

        The text is split as the training corpus was, and multiword tokens are expanded. If that
        corpus had no text, NLTK's rules are used.

        Parameters
        ----------
        text : str
            An empty line always ends a sentence.
        wrapped : bool
            Whether a sentence may run on over a line break.

        Returns
        -------
        list of lists of (word, tag)
            Each sentence remembers its text and spacing, for `write_corpus`.

        Examples
        --------
        >>> from elinfer.tagging import Tagger
        >>> tagger = Tagger().fit([[("we", "PRON"), ("sing", "VERB"), ("!", "PUNCT")]])
        >>> tagger.tag_text("we sing! sing!")
        [[('we', 'PRON'), ('sing', 'VERB'), ('!', 'PUNCT')], [('sing', 'VERB'), ('!', 'PUNCT')]]
        """
        return self._annotate(self._split(text, wrapped), is_raw=True)[0]

    def sentence_probability(self, words: Words) -> float:
        """Return the calibrated probability that `tag` gets the whole sentence right."""
        return self.predict_sents([as_words(words)])[0].probability

    def knows(self, words: Words) -> Array:
        """Return for each word whether it was in the training corpus."""
        lexicon, words = self._trained.encoder.lexicon, as_words(words)
        runs = [words[start : start + 10_000] for start in range(0, len(words) + 1, 10_000)]
        return np.concatenate([lexicon.knows(spell([run])) for run in runs])

    def _gold_and_predicted(self, gold: Iterable[TaggedSentence]) -> tuple[list[str], list[str]]:
        gold = as_tagged(gold, "gold")
        found = self.tag_sents(untag(gold))
        pairs = zip(chain.from_iterable(gold), chain.from_iterable(found), strict=True)
        scored = [(right, tag) for (_, right), (_, tag) in pairs if right]
        return [right for right, _ in scored], [tag for _, tag in scored]

    def accuracy(self, gold: Iterable[TaggedSentence]) -> float:
        """Return the share of words whose tag is that of `gold`. `evaluate` tells more."""
        right, found = self._gold_and_predicted(gold)
        return sum(map(str.__eq__, right, found)) / len(right)

    def confusion(self, gold: Iterable[TaggedSentence]) -> ConfusionMatrix:
        """Return NLTK's confusion matrix."""
        # NLTK's own method caches its answer, which would outlive the next `fit`.
        return ConfusionMatrix(*self._gold_and_predicted(gold))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file. If that fails, an older file is left as it was."""
        settings = self.settings
        name, penalty = settings.divergence.name, settings.penalty
        penalty = float(penalty) if isinstance(penalty, Real) else penalty
        arguments = {
            "divergence": name if name == "nonnegative-chi2" else float(settings.divergence.alpha),
            "penalty": vars(penalty) if isinstance(penalty, Ridge) else penalty,
            "features": settings.features,
            "history": settings.history,
            **{name: int(getattr(settings, name)) for name in ("min_count", "beam", "rng")},
        }
        write_model(
            path, self._trained, self._segmenter, {"arguments": arguments, "column": self.column}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Tagger":
        """Read a model that `save` wrote. No code in the file can run."""
        model, segmenter, extras = read_model(path)
        try:
            arguments = dict(extras["arguments"])
            if isinstance(arguments["penalty"], dict):
                arguments["penalty"] = Ridge(**arguments["penalty"])
            tagger = cls(**arguments)
            tagger._corpus_column = extras["column"].lower()
            COLUMNS[tagger.column]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} has damaged settings ({error})") from None
        tagger._model, tagger._learned = model, segmenter
        return tagger

    def _with_model(self, model: TaggerModel, sentences: Sequence[TaggedSentence]) -> "Tagger":
        twin = copy.copy(self)
        twin._adopt(model, sentences)
        return twin

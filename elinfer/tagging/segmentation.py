"""Splitting running text into sentences, tokens and words, as a treebank does."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import regex
from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

from elinfer.arrays import Array
from elinfer.tagging.conllu import LINE_BREAK, ends_paragraph
from elinfer.tagging.decisions import Decision, features, templates
from elinfer.tagging.multiword import Expander
from elinfer.tagging.sentences import TaggedSentence, Token, text_of, tokens_of
from elinfer.tagging.templates import Templates
from elinfer.tagging.typography import INVISIBLE

# A piece is what no token boundary crosses: an address, a run of letters, a number, or one
# character with its accents. Letters and numbers are cut up only if the corpus does so.
_ADDRESS = (
    r"(?:https?://|www\.)[!-~]*[A-Za-z0-9/]"
    r"|[A-Za-z0-9][A-Za-z0-9._+-]{0,63}+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
)
_CHARACTER = r"\p{RI}{2}|[^\s\x1c-\x1f](?:\u200d\p{So}|[\p{M}\p{Cf}\p{Emoji_Modifier}])*"
_LETTERS = r"\p{Cf}*+\p{L}[\p{L}\p{M}\p{Cf}]*"
_HIDDEN_GAP = regex.compile(rf"(?<=[.?!][\p{{Pe}}\p{{Pf}}\"']*)[{INVISIBLE}]+")
_DIGITS, _NUMBER = r"\p{N}+", r"\p{N}+(?:[.,:]\p{N}+)*"
# If a smaller share of the runs of letters is cut, those are a corpus's slips and not its script.
_SLIPS = 0.01
# A small corpus has few numbers like 3.5, so they stay whole unless it cuts more of them than this.
_CUT_NUMBERS = 3

# Does a token end after this piece?
_TOKEN_END = templates(
    """space, kind kind@1 space, category category@1 space, lower space, lower@1 space,
    lower lower@1, lower category@1, category lower@1, lower@-1 lower, lower@1 lower@2,
    lower@-1 lower lower@1, lower lower@1 lower@2, lower@-2 lower@-1 lower,
    lower@1 space@1, category@1 space@1, kind@1 space@1, lower space@-1, kind space@-1,
    lower lower@1 space@1, lower@-1 space@-1 lower,
    shape lower@1 space@1 category@2, category@-1 space@-1 lower category@1,
    shape@-1 space@-1 lower shape@1, shape lower@1 space@1 shape@2,
    suffix1 lower@1 space@1, suffix2 lower@1 space@1, length category lower@1 space@1,
    suffix1@-1 lower, suffix2@-1 lower, length@-1 space@-1 lower, lower length@1,
    suffix1@-1 lower prefix1@1, suffix1 lower@1 prefix1@2, lower prefix1@1,
    space@-1 lower@-1 lower@1, lower@-2 space@-2 lower@1, space@-1 length lower@1,
    lower@-2 space@-2 lower, lower@1 space@1 lower@2 space@2"""
)
# Does a sentence end after this token?
_SENTENCE_END = templates(
    """lower, lower space, kind space, suffix1 space, lower@1, form@1, category@1, kind@1 space,
    lower space category@1, lower space lower@1 space@1, category space category@1,
    kind space category@1, lower form@1, shape shape@1, lower shape@1,
    lower@-1 lower, shape@-1 lower, length@-1 shape@-1 lower, lower@-1 space@-1 lower space,
    lower@-1 lower category@1, lower lower@1 category@2, shape@-1 shape shape@1,
    shape shape@1 shape@2, lower@-2 shape@-1 lower, form@1 shape@2, shape form@1"""
)


class _Spans:
    """Stretches of a text that together hold all but its spaces."""

    def __init__(self, text: str, bounds: list[tuple[int, int]] | Array) -> None:
        self.text = text
        self.bounds = np.array(bounds, int).reshape(-1, 2)
        starts, stops = self.bounds.T.tolist()
        self.forms = [text[start:stop] for start, stop in zip(starts, stops, strict=True)]
        self.spaces = [text[a:b] for a, b in zip(stops, [*starts[1:], len(text)], strict=False)]
        self.has_space = np.fromiter(map(bool, self.spaces), bool, len(stops))
        self.has_space[-1:] = True

    def joined(self, ends: Array) -> "_Spans":
        """Return the longer stretches that end where a mask says."""
        return _Spans(
            self.text, np.column_stack([self.bounds[np.roll(ends, 1), 0], self.bounds[ends, 1]])
        )

    def features(self, chosen: Array, templates: Templates) -> Iterator[Array]:
        has_space = self.has_space
        if "\u200b" in self.text:  # After a stop, it may be all that parts two sentences.
            has_space = has_space | [bool(_HIDDEN_GAP.search(form)) for form in self.forms]
        return features(self.forms, has_space, chosen, templates)

    def learn(self, chosen: Array, templates: Templates, answers: Array) -> Decision:
        hashes = np.concatenate(list(self.features(chosen, templates)))
        return Decision.learn(hashes, answers[chosen])

    def decide(self, chosen: Array, templates: Templates, decision: Decision) -> Array:
        """Return the decision where the mask asks for one, and yes elsewhere."""
        answers = np.ones(len(chosen), bool)
        windows = self.features(chosen, templates)
        answers[chosen] = np.concatenate([decision.scores(hashes) > 0 for hashes in windows])
        return answers


def _pieces(text: str, cuts_letters: bool, cuts_numbers: bool) -> _Spans:
    kinds = [_ADDRESS, *[_LETTERS] * (not cuts_letters), _DIGITS if cuts_numbers else _NUMBER]
    return _Spans(
        text, [each.span() for each in regex.finditer("|".join([*kinds, _CHARACTER]), text)]
    )


def _open_ends(pieces: _Spans, joins_spaces: bool) -> Array:
    """Return after which pieces a token might go on."""
    is_open = ~pieces.has_space
    if joins_spaces:
        is_open[:-1] |= np.array([spaces == " " for spaces in pieces.spaces[:-1]], bool)
    return is_open


@dataclass(frozen=True)
class Segmenter:
    """What a corpus's text shows of the ends of tokens and of sentences, and of words in tokens."""

    cuts_letters: bool
    cuts_numbers: bool
    joins_spaces: bool
    token_end: Decision
    sentence_end: Decision
    expander: Expander | None

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[Token]]) -> "Segmenter":
        """Learn from the sentences, run together as one paragraph."""
        tokens = [token for sentence in sentences for token in sentence]
        sizes = [(len(token.before), len(token.form), len(token.after)) for token in tokens]
        spans = _Spans(text_of(tokens), np.cumsum(sizes).reshape(-1, 3)[:, :2])
        stops = spans.bounds[:, 1]
        runs = _pieces(spans.text, cuts_letters=False, cuts_numbers=False)
        is_inside = ~np.isin(stops, runs.bounds[:, 1])
        cut = [
            runs.forms[i] for i in np.unique(np.searchsorted(runs.bounds[:, 1], stops[is_inside]))
        ]
        numbers = sum(form[0].isnumeric() and not form[0].isalpha() for form in cut)
        cuts_letters = len(cut) - numbers > _SLIPS * len(runs.forms)
        cuts_numbers = numbers > _CUT_NUMBERS
        pieces = _pieces(spans.text, cuts_letters, cuts_numbers)
        joins_spaces = any(" " in form for form in spans.forms)
        ends_token = np.isin(pieces.bounds[:, 1], stops)
        ends_sentence = np.zeros(len(tokens), bool)
        ends_sentence[np.cumsum([len(sentence) for sentence in sentences]) - 1] = True
        return cls(
            cuts_letters,
            cuts_numbers,
            joins_spaces,
            pieces.learn(_open_ends(pieces, joins_spaces), _TOKEN_END, ends_token),
            spans.learn(np.ones(len(tokens), bool), _SENTENCE_END, ends_sentence),
            Expander.learn(tokens),
        )

    def cut(self, text: str) -> tuple[_Spans, Array, dict[int, tuple[str, ...]]]:
        """Return the tokens, which of them end a sentence, and the words of multiword ones."""
        pieces = _pieces(text, self.cuts_letters, self.cuts_numbers)
        is_open = _open_ends(pieces, self.joins_spaces)
        tokens = pieces.joined(pieces.decide(is_open, _TOKEN_END, self.token_end))
        ends = tokens.decide(np.ones(len(tokens.forms), bool), _SENTENCE_END, self.sentence_end)
        words = self.expander.expand(tokens.forms, tokens.has_space) if self.expander else {}
        return tokens, ends, words


def written_sentences(sentences: Iterable[TaggedSentence]) -> list[tuple[Token, ...]]:
    """Return the tokens of the sentences that have their text, if it is running text.

    Text with a space after every token was split beforehand, and shows nothing.
    """
    written = list(filter(None, map(tokens_of, sentences)))
    tokens = (token for sentence in written for token in sentence)
    return written if any(not token.after or len(token.words) > 1 for token in tokens) else []


def _cut_by_nltk(text: str, breaks: Sequence[int]) -> tuple[_Spans, Array]:
    """Split by Punkt's and the Penn Treebank's rules, which need no data."""
    # NLTK rewrites a straight double quote, and looks for a straight apostrophe.
    typed = text.translate(str.maketrans('"’', "”'"))
    # An invisible mark after a stop is a space to NLTK, and stays a part of that token.
    gaps = {gap.start(): gap.end() for gap in _HIDDEN_GAP.finditer(typed)}
    typed = _HIDDEN_GAP.sub(lambda gap: " " * len(gap[0]), typed)
    filled = np.flatnonzero([not character.isspace() for character in typed])
    sentences, words = PunktSentenceTokenizer(), NLTKWordTokenizer()
    sizes = [
        [len(token) for token in words.tokenize(sentence)]
        for start, stop in pairwise([0, *breaks, len(text)])
        for sentence in sentences.tokenize(typed[start:stop])
    ]
    counts = np.cumsum([0, *(size for sentence in sizes for size in sentence)])
    ends = np.zeros(len(counts) - 1, bool)
    ends[np.cumsum([len(sentence) for sentence in sizes]) - 1] = True
    stops = [gaps.get(stop, stop) for stop in (filled[counts[1:] - 1] + 1).tolist()]
    return _Spans(text, np.column_stack([filled[counts[:-1]], stops])), ends


def split(text: str, segmenter: Segmenter | None, wrapped: bool = True) -> list[list[Token]]:
    """Return the sentences of a text. An empty line ends one; so does any line, unless wrapped."""
    if not isinstance(text, str):
        raise TypeError(
            f"text must be a string, such as a file's content, got {type(text).__name__}"
        )
    # Files that were joined keep their byte order marks.
    text = text.replace("\ufeff", "")
    if not text.strip():
        return []
    is_break = ends_paragraph if wrapped else LINE_BREAK.search
    if segmenter is None:
        gaps = regex.finditer(r"[\s\x1c-\x1f]{2,}|[^\S ]", text)
        spans, ends = _cut_by_nltk(text, [gap.start() for gap in gaps if is_break(gap[0])])
        words: dict[int, tuple[str, ...]] = {}
    else:
        spans, ends, words = segmenter.cut(text)
    ends[
        [i for i, spaces in enumerate(spans.spaces) if spaces not in ("", " ") and is_break(spaces)]
    ] = True
    ends[-1] = True
    tokens = [
        Token(form, words.get(i) or (form,), spaces)
        for i, (form, spaces) in enumerate(zip(spans.forms, spans.spaces, strict=True))
    ]
    tokens[0] = tokens[0]._replace(before=text[: spans.bounds[0, 0]])
    return [tokens[start:stop] for start, stop in pairwise([0, *(np.flatnonzero(ends) + 1)])]

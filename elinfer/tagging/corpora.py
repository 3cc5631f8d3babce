"""Reading corpora, and writing tags back into them."""

import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from elinfer.errors import ElinferWarning, InputError
from elinfer.files import decoded
from elinfer.tagging import conllu, formats
from elinfer.tagging.conllu import BLANK, COLUMNS
from elinfer.tagging.formats import FORMATS, LineError, Word
from elinfer.tagging.sentences import Sentence, TaggedSentence, Token, normal_form, untag
from elinfer.tagging.writing import check_writable, row_line, slashed_line

_NLTK_PREFIX = "nltk:"
_BYTE_ORDER_MARK = "\ufeff"
# Editors of right-to-left scripts put these invisible marks beside Latin tags.
_DIRECTION_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_EMPTY_ELEMENT = "-NONE-"
_NOT_PLAIN = (".doc", ".docx", ".htm", ".html", ".mhtml", ".odt", ".pdf", ".rtf", ".xhtml")
_CONLLU_WORD = re.compile(r"^1(?:\t[^\t\n]+){9}$", re.MULTILINE)


def read_corpus(
    source: Any, format: str | None = None, *, column: str = "upos", encoding: str = "utf-8"
) -> list[Any]:
    """Read tagged sentences.

    Parameters
    ----------
    source : path, str or NLTK corpus reader
        A file, or an NLTK corpus, which may be named as ``"nltk:treebank"``. The Treebank's empty
        elements (``-NONE-``) are not words, and are left out.
    format : {"conllu", "columns", "csv", "word/tag"}, optional
        By default it is told from the content. In CoNLL-U, ranges (1-2) and empty nodes (2.1) are
        not words. "columns" and "csv" have a word and its tag on each line, and an empty line
        after each sentence. "word/tag" has a sentence on each line.
    column : {"upos", "xpos", "feats"}
        The column of tags in CoNLL-U.
    encoding : str
        The file's encoding.

    Returns
    -------
    list of lists of (word, tag)
        A word with no tag, or with "_", has the tag None, and there is a warning. Among features,
        "_" is the tag of a word that has none. Sentences of CoNLL-U remember their text.

    Examples
    --------
    >>> from pathlib import Path
    >>> from elinfer.tagging import read_corpus
    >>> _ = Path("corpus.txt").write_text("add/VERB 1/2/NUM cup/NOUN")
    >>> read_corpus("corpus.txt")
    [[('add', 'VERB'), ('1/2', 'NUM'), ('cup', 'NOUN')]]
    """
    if is_nltk(source):
        return _read_nltk(source)
    document = Document.read(source, format, column, encoding, needs_tags=True)
    sentences = document.tagged()
    words, tags = (len({pair[side] for each in sentences for pair in each}) for side in (0, 1))
    if format is None and document.format != "conllu" and tags > 2 * words + 2:
        raise InputError(
            f"{source} has {tags} different tags for {words} different words: words must come "
            f"before their tags; if they do, give the format, {document.format!r}"
        )
    pairs = zip(chain(*document.sentences), chain(*sentences), strict=True)
    if blanks := [word for word, (_, tag) in pairs if tag is None]:
        message = (
            f"{source} has words with no tag, which serve only as context: {len(blanks):,} of "
            f"{sum(map(len, sentences)):,}, first {blanks[0].word!r} in line {blanks[0].line + 1}"
        )
        warnings.warn(message, ElinferWarning, stacklevel=2)
    return sentences


def read_text(
    source: Any,
    format: str | None = None,
    *,
    encoding: str = "utf-8",
    split_punctuation: bool = False,
) -> list[list[str]]:
    """Read sentences without their tags, from plain text or from what `read_corpus` reads.

    Plain text (``format="text"``) has a sentence on each line and spaces between its tokens.
    With `split_punctuation`, marks at either end of a word become tokens of their own.

    Examples
    --------
    >>> from pathlib import Path
    >>> from elinfer.tagging import read_text
    >>> _ = Path("story.txt").write_text("Well, it's late.")
    >>> read_text("story.txt", split_punctuation=True)
    [['Well', ',', "it's", 'late', '.']]
    """
    if is_nltk(source):
        if hasattr(_nltk_reader(source), "tagged_sents"):
            return untag(_read_nltk(source))
        return [list(sentence) for sentence in _nltk_sentences(source, "sents")]
    return Document.read(source, format, "upos", encoding).words(split_punctuation)


@dataclass(frozen=True)
class Document:
    """A file's sentences, with all that is needed to write it again with other tags."""

    format: str
    column: str
    mark: str
    lines: list[str]
    endings: list[str]
    sentences: list[list[Word]]

    @classmethod
    def read(
        cls,
        path: Any,
        format: str | None,
        column: str,
        encoding: str,
        needs_tags: bool = False,
        tags: Collection[str] = (),
    ) -> "Document":
        """Read a file. A model's `tags` help to find those of a partly tagged one."""
        format, column = format and format.lower(), column.lower()
        if format is not None and format not in FORMATS:
            raise InputError(f"format {format!r} is unknown: use one of {', '.join(FORMATS)}")
        if column not in COLUMNS:
            raise InputError(f"column must be 'upos', 'xpos' or 'feats', got {column!r}")
        if is_nltk(path):
            words = read_text(path)
            tokens = [[Word(word, "", i) for word in each] for i, each in enumerate(words) if each]
            return cls("text", column, "", [""] * len(words), ["\n"] * len(words), tokens)
        content = _decode(path, encoding)
        mark = _BYTE_ORDER_MARK if content.startswith(_BYTE_ORDER_MARK) else ""
        # Files that were joined keep their byte order marks, at the start of a line.
        pieces = re.split(rf"((?:\r*\n|\r){_BYTE_ORDER_MARK}?)", content[len(mark) :])
        lines, endings = pieces[::2], [*pieces[1::2], ""]
        if format is None and _is_named_conllu(path):
            format = "conllu"
        try:
            format = format or formats.detect(lines, needs_tags, tags)
            sentences = formats.parse(lines, format, column, tags)
            document = cls(format, column, mark, lines, endings, sentences)
            if needs_tags:
                document._require_tags()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return document

    def _require_tags(self) -> None:
        if not self.sentences:
            raise InputError("the file has no sentences")
        if self.format == "text":
            line = self.sentences[0][0].line
            problem = "found no tags; expected CoNLL-U, word/TAG, or a word and a tag on each line"
            raise LineError(line, problem, self.lines[line])
        if all(word.tag in ("", BLANK) for word in chain(*self.sentences)):
            what = f"{self.column.upper()} tag" if self.format == "conllu" else "tag"
            raise InputError(f"no word has any {what}")

    def tagged(self, split_punctuation: bool = False) -> list[Sentence]:
        """Return the sentences with the file's tags, and their text if the file shows it."""
        sentences, is_conllu = [], self.format == "conllu"
        has_spacing = is_conllu and conllu.marks_spacing(self.lines)
        for words, forms in zip(self.sentences, self.words(split_punctuation), strict=True):
            if split_punctuation:
                pieces = [Token(form, (form,)) for form in forms]
                tokens = conllu.spaced_as(self.lines[words[0].line], pieces)
                pairs: TaggedSentence = [(form, None) for form in forms]
            else:
                tokens = conllu.read_tokens(self._block(words), has_spacing) if is_conllu else []
                pairs = [(word.word, self._tag_of(word)) for word in words]
            sentences.append(Sentence(pairs, tokens, self.column))
        return sentences

    def _block(self, words: list[Word]) -> list[str]:
        """Return a sentence's lines, with its comments and ranges."""
        start = words[0].line
        while start > 0 and self.lines[start - 1].strip():
            start -= 1
        return self.lines[start : words[-1].line + 1]

    def _tag_of(self, word: Word) -> str | None:
        tag = normal_form(word.tag.strip(_DIRECTION_MARKS))
        if tag != BLANK:
            return tag or None
        # A word may have no features. It was only passed over if it also lacks its part of speech.
        is_passed_over = self._has_upos and self._upos(word) == BLANK
        return BLANK if self.column == "feats" and not is_passed_over else None

    def _upos(self, word: Word) -> str:
        return self.lines[word.line].split("\t")[COLUMNS["upos"]].strip()

    @cached_property
    def _has_upos(self) -> bool:
        words = chain(*self.sentences)
        return self.format == "conllu" and any(self._upos(word) != BLANK for word in words)

    def words(self, split_punctuation: bool = False) -> list[list[str]]:
        words = [[token.word for token in sentence] for sentence in self.sentences]
        if not split_punctuation:
            return words
        if self.format != "text":
            raise InputError(f"punctuation is split only in plain text, and this is {self.format}")
        return [[piece for word in sentence for piece in _pieces(word)] for sentence in words]

    def with_tags(
        self, tagged: Sequence[TaggedSentence], confidences: Sequence[float | None] = ()
    ) -> str:
        """Return the file's content with these tags. Plain text becomes word/TAG.

        CoNLL-U also takes `confidences`, one for each word.
        """
        lines, chances = list(self.lines), iter(confidences)
        separator = formats.separator_of(lines, self.format)
        is_slashed = self.format in ("text", "word/tag")
        check_writable(tagged, "word/tag" if is_slashed else self.format, separator)
        for words, pairs in zip(self.sentences, tagged, strict=True):
            if is_slashed:
                lines[words[0].line] = slashed_line(pairs)
                continue
            for (word, _, line), (_, tag) in zip(words, pairs, strict=True):
                if self.format == "conllu":
                    fields, chance = lines[line].split("\t"), next(chances, None)
                    lines[line] = conllu.with_tag(fields, self.column, tag or BLANK, chance)
                else:
                    lines[line] = row_line(word, tag, self.format, separator)
        content = self.mark + "".join(map(str.__add__, lines, self.endings))
        return conllu.composed(content) if self.format == "conllu" else content


def read_raw(path: Any, encoding: str) -> str:
    """Return running text, with its own line endings."""
    if os.fspath(path).lower().endswith(_NOT_PLAIN):
        raise InputError(
            f"{path} is not plain text, and its markup would be tagged; save it as .txt"
        )
    if not (is_nltk(path) or _is_named_conllu(path)):
        text = _decode(path, encoding)
        if not _CONLLU_WORD.search(text):
            return text
    raise InputError(f"{path} is a corpus, and not running text: its words are already split")


def _is_named_conllu(path: Any) -> bool:
    return os.fspath(path).lower().endswith(".conllu")


def _decode(path: Any, encoding: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"source must be a path or an NLTK corpus, got {type(path).__name__}")
    return decoded(path, encoding, newline="")


def _pieces(word: str) -> list[str]:
    inner = [i for i, mark in enumerate(word) if not unicodedata.category(mark).startswith("P")]
    if not inner:
        return [word]
    start, stop = inner[0], inner[-1] + 1
    before, after = (
        [run[0] for run in re.finditer(r"(.)\1*", marks)] for marks in (word[:start], word[stop:])
    )
    return [*before, word[start:stop], *after]


def is_nltk(source: Any) -> bool:
    if isinstance(source, str):
        return source.startswith(_NLTK_PREFIX)
    return type(source).__module__.startswith("nltk.") or hasattr(source, "tagged_sents")


def _nltk_reader(source: Any) -> Any:
    import nltk.corpus
    from nltk.corpus.reader import CorpusReader
    from nltk.corpus.util import LazyCorpusLoader

    reader = source
    if isinstance(source, str):
        reader = getattr(nltk.corpus, source.removeprefix(_NLTK_PREFIX), None)
        if not isinstance(reader, LazyCorpusLoader | CorpusReader):
            raise InputError(f"NLTK has no corpus {source.removeprefix(_NLTK_PREFIX)!r}")
    if isinstance(reader, LazyCorpusLoader):
        package = reader.__name__.split("/")[0]
        try:
            reader.ensure_loaded()
        except LookupError:
            raise InputError(
                f"NLTK's corpus {package!r} is not installed; "
                f"download it with: python -m nltk.downloader {package}"
            ) from None
    return reader


def _nltk_sentences(source: Any, method: str) -> list[Any]:
    reader = _nltk_reader(source)
    if not hasattr(reader, method):
        raise InputError(f"{source} has no {method}()")
    try:
        return list(getattr(reader, method)())
    except LookupError as error:  # Some readers need a tokenizer that is downloaded apart.
        raise InputError(" ".join(str(error).replace("*", "").split())) from None


def _read_nltk(source: Any) -> list[list[tuple[str, str]]]:
    sentences = _nltk_sentences(source, "tagged_sents")
    for number, sentence in enumerate(sentences):
        for word, tag in sentence:
            if tag is None:
                raise InputError(f"{source}: {word!r} in sentence {number} has no tag")
    return [[pair for pair in sentence if pair[1] != _EMPTY_ELEMENT] for sentence in sentences]

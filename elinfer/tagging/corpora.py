"""Reading corpora, and writing tags back into them."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from elinfer.errors import InputError
from elinfer.tagging import formats
from elinfer.tagging.formats import CONLLU_COLUMNS, FORMATS, LineError, Token
from elinfer.tagging.sentences import TaggedSentence, normal_form, untag

_NLTK_PREFIX = "nltk:"
_BYTE_ORDER_MARK = "\ufeff"
# Editors of right-to-left scripts put these invisible marks beside Latin tags.
_DIRECTION_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_EMPTY_ELEMENT = "-NONE-"


def read_corpus(
    source: Any, format: str | None = None, *, column: str = "upos", encoding: str = "utf-8"
) -> list[list[tuple[str, str]]]:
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
    column : {"upos", "xpos"}
        The column of tags in CoNLL-U.
    encoding : str
        The file's encoding.

    Returns
    -------
    list of lists of (word, tag)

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
    sentences = [
        [(word, normal_form(tag.strip(_DIRECTION_MARKS))) for word, tag, _ in each]
        for each in document.sentences
    ]
    words, tags = (len({pair[side] for each in sentences for pair in each}) for side in (0, 1))
    if format is None and document.format != "conllu" and tags > 2 * words + 2:
        raise InputError(
            f"{source} has {tags} different tags for {words} different words: words must come "
            f"before their tags; if they do, give the format, {document.format!r}"
        )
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
    sentences: list[list[Token]]

    @classmethod
    def read(
        cls, path: Any, format: str | None, column: str, encoding: str, needs_tags: bool = False
    ) -> "Document":
        format, column = format and format.lower(), column.lower()
        if format is not None and format not in FORMATS:
            raise InputError(f"format {format!r} is unknown: use one of {', '.join(FORMATS)}")
        if column not in CONLLU_COLUMNS:
            raise InputError(f"column must be 'upos' or 'xpos', got {column!r}")
        if is_nltk(path):
            words = read_text(path)
            tokens = [[Token(word, "", i) for word in each] for i, each in enumerate(words) if each]
            return cls("text", column, "", [""] * len(words), ["\n"] * len(words), tokens)
        content = _decode(path, encoding)
        mark = _BYTE_ORDER_MARK if content.startswith(_BYTE_ORDER_MARK) else ""
        # Files that were joined keep their byte order marks, at the start of a line.
        pieces = re.split(rf"((?:\r*\n|\r){_BYTE_ORDER_MARK}?)", content[len(mark) :])
        lines, endings = pieces[::2], [*pieces[1::2], ""]
        if format is None and os.fspath(path).lower().endswith(".conllu"):
            format = "conllu"
        try:
            format = format or formats.detect(lines, needs_tags)
            sentences = formats.parse(lines, format, column)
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
        what = f"{self.column.upper()} tag" if self.format == "conllu" else "tag"
        for sentence in self.sentences:
            for token in sentence:
                if not token.tag:
                    raise LineError(token.line, f"the word has no {what}", self.lines[token.line])

    def words(self, split_punctuation: bool = False) -> list[list[str]]:
        words = [[token.word for token in sentence] for sentence in self.sentences]
        if not split_punctuation:
            return words
        if self.format != "text":
            raise InputError(f"punctuation is split only in plain text, and this is {self.format}")
        return [[piece for word in sentence for piece in _pieces(word)] for sentence in words]

    def with_tags(self, tagged: Sequence[TaggedSentence]) -> str:
        """Return the file's content with these tags. Plain text becomes word/TAG."""
        lines = list(self.lines)
        separator = formats.separator_of(lines, self.format)
        is_slashed = self.format in ("text", "word/tag")
        unwritable = r"[\s/]" if is_slashed else r"\s" if separator == " " else r"[\t\r\n]"
        for tag in {tag for sentence in tagged for _, tag in sentence}:
            if re.search(unwritable, tag):
                raise InputError(f"the tag {tag!r} cannot be written in the format {self.format}")
        for tokens, pairs in zip(self.sentences, tagged, strict=True):
            if is_slashed:
                lines[tokens[0].line] = " ".join(f"{word}/{tag}" for word, tag in pairs)
                continue
            for token, (_, tag) in zip(tokens, pairs, strict=True):
                lines[token.line] = self._line_with_tag(token, tag, separator)
        return self.mark + "".join(map(str.__add__, lines, self.endings))

    def _line_with_tag(self, token: Token, tag: str, separator: str) -> str:
        if self.format == "conllu":
            fields = self.lines[token.line].split("\t")
            fields[CONLLU_COLUMNS[self.column]] = tag
            return "\t".join(fields)
        if self.format == "columns":
            return token.word + separator + tag
        line = io.StringIO()
        csv.writer(line, delimiter=separator, lineterminator="").writerow([token.word, tag])
        return line.getvalue()


def _decode(path: Any, encoding: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"source must be a path or an NLTK corpus, got {type(path).__name__}")
    try:
        with open(path, encoding=encoding, newline="") as file:
            return file.read()
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text; give its encoding ({error})") from None
    except LookupError:
        raise InputError(f"the encoding {encoding!r} is unknown") from None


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

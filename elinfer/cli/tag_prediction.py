"""elinfer tag predict: which tags to keep, and in which format to write the answer."""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from elinfer.cli.output import check_output, say
from elinfer.errors import ElinferWarning, InputError, listed
from elinfer.files import atomic_path

_SENTENCES_A_STEP = 1000


def check_splitting(arguments: argparse.Namespace, format: str | None) -> None:
    if arguments.unwrapped and not arguments.raw:
        raise InputError("--unwrapped needs --raw")
    if arguments.raw and format and format.lower() != "text":
        raise InputError(f"--raw reads running text, and not the format {format}")


def predict(arguments: argparse.Namespace) -> None:
    """Tag a file, and write the answer."""
    from elinfer.tagging import Tagger
    from elinfer.tagging.corpora import Document, read_raw

    if arguments.output in ("-", "/dev/stdout"):
        arguments.output = None
    if arguments.output:
        check_output(arguments.output, [arguments.model, arguments.text])
    check_splitting(arguments, arguments.format)
    tagger = Tagger.load(arguments.model)
    column = (arguments.column or tagger.column).lower()
    if "feats" in (column, tagger.column) and column != tagger.column:
        raise InputError(
            f"{arguments.model} predicts {tagger.column}, which cannot fill the column {column}; "
            f"train a model with --column {column}"
        )
    if arguments.raw:
        document, format = None, _output_format(arguments, None)
        text = read_raw(arguments.text, arguments.encoding)
        sentences = tagger._split(text, wrapped=not arguments.unwrapped)
        if sentences and tagger._segmenter is None and not arguments.quiet:
            say(
                "note",
                f"{arguments.model} was trained without running text, so NLTK's rules split it",
            )
    else:
        options = {"encoding": arguments.encoding, "tags": tagger.tags}
        document = Document.read(arguments.text, arguments.format, column, **options)
        format = _output_format(arguments, document.format)
        sentences = _with_kept_tags(document, tagger, arguments)
    if not sentences:
        raise InputError(f"{arguments.text} has no words to tag")
    tagged, predictions = _tag(tagger, sentences, arguments)
    if format == "json":
        rows = [each._asdict() | {"confidences": each.confidences.tolist()} for each in predictions]
        _write(
            json.dumps({"sentences": rows}, ensure_ascii=False) + "\n", "utf-8", arguments.output
        )
        return
    confidences = _confidences(sentences, predictions) if arguments.confidences else []
    if document is not None and format == document.format.replace("text", "word/tag"):
        _write(document.with_tags(tagged, confidences), arguments.encoding, arguments.output)
    else:
        from elinfer.tagging.writing import render

        _write(render(tagged, format, column, confidences), "utf-8", arguments.output)


def _output_format(arguments: argparse.Namespace, given: str | None) -> str:
    """Go by an option, then by the suffix, then by the format that was read: None for raw text."""
    from elinfer.tagging.writing import OUTPUT_FORMATS, format_of

    output, asked = arguments.output, arguments.output_format
    if asked not in (None, *OUTPUT_FORMATS):
        raise InputError(f"format {asked!r} is unknown: use one of {', '.join(OUTPUT_FORMATS)}")
    suffix = Path(output or "").suffix.lower()
    named = "json" if suffix == ".json" else format_of(output or "")
    if arguments.json and (asked or named) not in (None, "json"):
        raise InputError(f"--json does not go with the format {asked or named}")
    if (
        given in ("columns", "csv")
        and suffix == Path(arguments.text).suffix.lower()
        and named != "conllu"
    ):
        named = None  # Either kind of table may bear either suffix.
    usual = (
        "word/tag" if given == "text" else given or ("word/tag" if suffix == ".txt" else "conllu")
    )
    format = "json" if arguments.json else asked or named or usual
    if arguments.confidences and format not in ("conllu", "json"):
        raise InputError(f"the format {format} has no place for confidences: write CoNLL-U or JSON")
    return format


def _with_kept_tags(document: Any, tagger: Any, arguments: argparse.Namespace) -> list[Any]:
    """Return the sentences, with None for each tag that the model should give."""
    from elinfer.tagging.conllu import BLANK

    sentences, name = document.tagged(arguments.split_punctuation), arguments.text
    tags = [tag for sentence in sentences for _, tag in sentence if tag not in (None, BLANK)]
    n_words, known = sum(map(len, sentences)), set(tagger.tags)
    is_kept = 0 < len(tags) < n_words and not arguments.retag
    if tags and known.isdisjoint(tags) and arguments.format is None and document.format != "conllu":
        _warn(
            f"{name} was read as {document.format}, with tags such as {tags[0]!r}; "
            "if it is plain text, pass --format text"
        )
    elif is_kept and (foreign := sorted(set(tags) - known)):
        _warn(f"the model lacks the tags {listed(foreign)}: they are kept, but guide no other")
    elif len(tags) == n_words > 0 and not arguments.retag:
        _warn(f"every word of {name} has a tag, so all are replaced; --retag says that you mean it")
    if document.format == "text" and _looks_raw(sentences, tagger):
        _warn(f"{name} has marks attached to its words; if it is running text, pass --raw")
    if is_kept and not arguments.quiet:
        say("kept", f"the tags of {len(tags):,} of {n_words:,} words; --retag would replace them")
    for sentence in sentences:
        sentence[:] = [(word, tag if is_kept and tag != BLANK else None) for word, tag in sentence]
    return sentences


def _looks_raw(sentences: list[Any], tagger: Any) -> bool:
    """Return whether most stops and commas are on the ends of words that the model lacks."""
    words = (word for sentence in sentences[:_SENTENCES_A_STEP] for word, _ in sentence)
    marked = [word for word in words if word.endswith((".", ",", "?", "!"))]
    attached = [word for word in marked if any(map(str.isalpha, word))]
    return bool(2 * (~tagger.knows(attached)).sum() > len(marked))


def _warn(message: str) -> None:
    warnings.warn(message, ElinferWarning, stacklevel=1)


def _tag(tagger: Any, sentences: list[Any], arguments: argparse.Namespace) -> tuple[list, list]:
    from tqdm import tqdm

    tagged: list[Any] = []
    predictions: list[Any] = []
    with tqdm(total=len(sentences), desc="tagging", delay=1, disable=arguments.quiet) as bar:
        for start in range(0, len(sentences), _SENTENCES_A_STEP):
            step = sentences[start : start + _SENTENCES_A_STEP]
            pairs, answers = tagger._annotate(step, arguments.raw)
            tagged += pairs
            predictions += answers
            bar.update(len(step))
    return tagged, predictions


def _confidences(sentences: list[Any], predictions: list[Any]) -> list[float | None]:
    """A tag that was kept is not the model's, and has none."""
    return [
        None if tag else confidence
        for sentence, prediction in zip(sentences, predictions, strict=True)
        for (_, tag), confidence in zip(sentence, prediction.confidences.tolist(), strict=True)
    ]


def _write(content: str, encoding: str, output: str | None) -> None:
    try:
        data = content.encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(f"the tags cannot be written in {encoding}: {error}") from None
    if output is None:
        sys.stdout.buffer.write(data)
        return
    with atomic_path(output) as scratch:
        scratch.write_bytes(data)

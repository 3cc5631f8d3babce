"""elinfer tag: train, apply, evaluate and self-train a part-of-speech tagger."""

import argparse
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from elinfer.cli.estimation import level, number_or_name
from elinfer.cli.output import check_output, print_json, printable, say
from elinfer.cli.tag_prediction import check_splitting, predict
from elinfer.errors import ElinferWarning, InputError, listed

_CORPUS = "CoNLL-U, word/TAG or two-column files, or an NLTK corpus such as nltk:treebank"
_TAGGER_OPTIONS = ("divergence", "penalty", "features", "min_count", "history", "beam", "rng")


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer tag`` and its four actions."""
    parser = subparsers.add_parser("tag", help="part-of-speech tagging", description=__doc__)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    train = _add_action(actions, "train", _train, "train a tagger, and save it")
    _add_training(train)
    add = train.add_argument
    add("--theta-from", nargs="+", metavar="FILE", help="a second corpus that supplies the moments")

    apply = _add_action(actions, "predict", predict, "tag a file, or raw text")
    add = apply.add_argument
    add("model", metavar="MODEL")
    add("text", metavar="FILE", help=f"plain text, or {_CORPUS}")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help=".conllu, .tsv, .csv or .json give that format (default: standard output)",
    )
    add(
        "--output-format", type=str.lower, metavar="FORMAT", help="conllu, columns, csv or word/tag"
    )
    add("--confidences", action="store_true", help="add each tag's probability to CoNLL-U")
    add("--retag", action="store_true", help="replace the tags of a partly tagged file too")
    add("--json", action="store_true", help="give tags with their probabilities")
    _add_splitting(apply)

    evaluate = _add_action(actions, "evaluate", _evaluate, "measure accuracy, with intervals")
    add = evaluate.add_argument
    add("model", metavar="MODEL", help="leave it out with --folds", nargs="?")
    add("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    add("--folds", type=int, metavar="K", help="cross-validate on the corpus")
    add("--compare", metavar="MODEL", help="a paired test against another model")
    add("--baseline", metavar="CORPUS", help="compare with the most frequent tags of this corpus")
    add("--raw", action="store_true", help="measure on the corpus's running text")
    add("--alpha", type=level, default=0.05, help="1 - confidence level")
    add("--json", action="store_true", help="print one JSON object")
    _add_tagger_options(evaluate)

    grow = _add_action(actions, "self-train", _self_train, "train with unlabelled text as well")
    _add_training(grow)
    add = grow.add_argument
    add("--unlabelled", "--unlabeled", nargs="+", required=True, metavar="FILE", help="plain text")
    add("--unlabelled-format", metavar="FORMAT", help="default: detect")
    add("--held-out", metavar="FILE", help="judges each step (default: a fifth)")
    add(
        "--selection",
        default="confidence",
        help="confidence (default), confidence-length, unknown-words or random",
    )
    add("--rounds", type=int, default=3, help="default: 3")
    add("--words-per-round", type=int, metavar="N", help="default: half the corpus")
    add("--no-word-features", action="store_true", help="only add sentences")
    _add_splitting(grow)


def _add_action(actions: Any, name: str, run: Any, summary: str) -> argparse.ArgumentParser:
    parser = actions.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    add = parser.add_argument_group("reading files").add_argument
    add("--format", help="conllu, columns, csv, word/tag or text (default: detect)")
    add("--column", type=str.lower, help="upos, xpos or feats (default: the model's, or upos)")
    add("--encoding", default="utf-8", help="default: utf-8")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def _add_splitting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--raw", action="store_true", help="split running text into sentences and words")
    add("--split-punctuation", action="store_true", help="in plain text, split marks off words")
    parser.add_argument(
        "--unwrapped", action="store_true", help="with --raw, each line break ends a sentence"
    )


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    parser.add_argument("-o", "--output", "--model", required=True, metavar="MODEL")
    _add_tagger_options(parser)


def _add_tagger_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training", argument_default=argparse.SUPPRESS).add_argument
    add(
        "--divergence",
        type=number_or_name,
        help="nonnegative-chi2 (default), chi2, et, hellinger, el or a Cressie-Read alpha",
    )
    add("--penalty", type=number_or_name, help="auto (default), held-out, ledoit-wolf or a number")
    add("--features", help="default or paper")
    add("--min-count", type=int, metavar="N", help="drop rarer features")
    add("--no-history", dest="history", action="store_false", help="ignore past tags")
    add("--beam", type=int, metavar="N", help="default: 5")
    add("--seed", dest="rng", type=int, metavar="N", help="default: 0")


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _TAGGER_OPTIONS}


def _new_tagger(arguments: argparse.Namespace) -> Any:
    from elinfer.tagging import Tagger

    tagger = Tagger(**_settings(arguments))
    tagger.column = arguments.column or "upos"
    return tagger


def _read(sources: list[str], arguments: argparse.Namespace, column: str = "upos") -> list[Any]:
    from elinfer.tagging import read_corpus

    options = {"column": arguments.column or column, "encoding": arguments.encoding}
    return [s for source in sources for s in read_corpus(source, arguments.format, **options)]


def _check_model_output(arguments: argparse.Namespace, other_inputs: list[str | None]) -> None:
    """With ``-o *.conllu``, the shell makes the first corpus the output."""
    check_output(arguments.output, [*arguments.corpus, *other_inputs])
    path, suffixes = Path(arguments.output), {Path(name).suffix for name in arguments.corpus}
    if path.suffix in suffixes - {""} and path.is_file() and not is_zipfile(path):
        raise InputError(f"the output {path} looks like a corpus, and would be lost")


def _save(tagger: Any, sentences: list[Any], arguments: argparse.Namespace) -> None:
    tagger.save(arguments.output)
    if not arguments.quiet:
        counts = [sum(tag is not None for _, tag in sentence) for sentence in sentences]
        size = f"{sum(counts):,} words in {sum(map(bool, counts)):,} sentences"
        say("saved", f"{arguments.output}: {len(tagger.tags)} tags, from {size}")


def _train(arguments: argparse.Namespace) -> None:
    _check_model_output(arguments, arguments.theta_from or [])
    sentences = _read(arguments.corpus, arguments)
    second = arguments.theta_from and _read(arguments.theta_from, arguments)
    tagger = _new_tagger(arguments).fit(sentences, theta_from=second, progress=not arguments.quiet)
    _save(tagger, sentences, arguments)


def _unlabelled(corpus: list[Any], arguments: argparse.Namespace) -> list[list[str]]:
    from elinfer.tagging import read_text
    from elinfer.tagging.corpora import read_raw

    form, sources = arguments.unlabelled_format, arguments.unlabelled
    check_splitting(arguments, form)
    if arguments.raw:
        texts = [read_raw(source, arguments.encoding) for source in sources]
        return (
            _new_tagger(arguments)
            .fit(corpus)
            .split_text("\n\n".join(texts), wrapped=not arguments.unwrapped)
        )
    options = {"encoding": arguments.encoding, "split_punctuation": arguments.split_punctuation}
    return [words for source in sources for words in read_text(source, form, **options)]


def _self_train(arguments: argparse.Namespace) -> None:
    from elinfer.tagging import self_train

    _check_model_output(arguments, [*arguments.unlabelled, arguments.held_out])
    sentences = _read(arguments.corpus, arguments)
    result = self_train(
        sentences,
        _unlabelled(sentences, arguments),
        held_out=arguments.held_out and _read([arguments.held_out], arguments),
        tagger=_new_tagger(arguments),
        selection=arguments.selection,
        rounds=arguments.rounds,
        words_per_round=arguments.words_per_round,
        word_features=not arguments.no_word_features,
        progress=not arguments.quiet,
    )
    _save(result.tagger, sentences, arguments)
    print(result)


def _cross_validate(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    from elinfer.tagging import MostFrequentTagger, cross_validate

    if arguments.compare or arguments.baseline:
        raise InputError("--folds trains its own taggers, and takes no --compare or --baseline")
    if arguments.model and is_zipfile(arguments.model):
        raise InputError(f"--folds trains its own taggers: leave out the model {arguments.model}")
    gold = _read([*filter(None, [arguments.model]), *arguments.corpus], arguments)
    folds = arguments.folds
    result = cross_validate(
        gold, lambda: _new_tagger(arguments), folds=folds, progress=not arguments.quiet
    )
    return result, {"baseline": cross_validate(gold, MostFrequentTagger, folds=folds)}


def _test(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    from elinfer.tagging import MostFrequentTagger, Tagger, evaluate

    if arguments.model is None:
        raise InputError("give a MODEL and a CORPUS, or a CORPUS and --folds")
    if _settings(arguments):
        raise InputError("training options need --folds, since a saved model is already trained")
    tagger, rivals = Tagger.load(arguments.model), {}
    gold = _read(arguments.corpus, arguments, tagger.column)
    _note_foreign_tags(gold, tagger)
    if arguments.baseline:
        training = _read([arguments.baseline], arguments, tagger.column)
        rivals["baseline"] = evaluate(MostFrequentTagger().fit(training), gold)
    if arguments.compare:
        rivals["compare"] = evaluate(Tagger.load(arguments.compare), gold)
    return evaluate(tagger, gold), rivals


def _note_foreign_tags(gold: list[Any], tagger: Any) -> None:
    known = set(tagger.tags)
    if foreign := [tag for sentence in gold for _, tag in sentence if tag and tag not in known]:
        shown = listed(sorted(set(foreign)))
        message = (
            f"the model lacks tags of the corpus, such as {shown}; their words count as errors "
            f"({len(foreign):,} in all)"
        )
        warnings.warn(message, ElinferWarning, stacklevel=1)


def _evaluate_text(arguments: argparse.Namespace) -> None:
    from elinfer.tagging import Tagger, evaluate_text

    others = arguments.folds, arguments.compare, arguments.baseline, _settings(arguments)
    if arguments.model is None or any(others):
        raise InputError(
            "--raw takes a MODEL and a CORPUS, with no rival, folds or training options"
        )
    tagger = Tagger.load(arguments.model)
    gold = _read(arguments.corpus, arguments, tagger.column)
    _note_foreign_tags(gold, tagger)
    table = evaluate_text(tagger, gold)
    if arguments.json:
        print_json(table.to_dict("index"))
    else:
        print(table.to_string(float_format="{:.2%}".format))


def _evaluate(arguments: argparse.Namespace) -> None:
    from elinfer.tagging import compare

    if arguments.raw:
        _evaluate_text(arguments)
        return
    result, rivals = _test(arguments) if arguments.folds is None else _cross_validate(arguments)
    summary, confusions = result.summary(arguments.alpha), result.confusions()
    tests = {name: compare(result, rival, arguments.alpha) for name, rival in rivals.items()}
    if arguments.json:
        names = "accuracy known_accuracy unknown_accuracy sentence_accuracy fold_accuracies"
        print_json(
            {name: getattr(result, name) for name in names.split()}
            | {"conf_int": summary.loc["all", ["lower", "upper"]].tolist()}
            | {"summary": summary.to_dict("index"), "confusions": confusions.to_dict("records")}
            | {name: {"accuracy": rivals[name].accuracy, **asdict(tests[name])} for name in tests}
        )
        return
    print(summary.to_string(float_format="{:.2%}".format, na_rep="-"))
    print(f"\n{100 * (1 - arguments.alpha):g}% intervals, with sentences as clusters")
    print(f"sentences with every tag right: {result.sentence_accuracy:.2%}")
    if arguments.folds:
        print("folds:", *(f"{accuracy:.2%}" for accuracy in result.fold_accuracies))
    for name, test in tests.items():
        label = "most frequent tag" if name == "baseline" else arguments.compare
        print(f"against {label} ({rivals[name].accuracy:.2%}): {test}")
    if len(confusions):
        print(f"\n{confusions.map(printable).to_string(index=False)}")

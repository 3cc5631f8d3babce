"""The tagger on running text beside UDPipe; morphological features; partly tagged corpora."""

import random
import tempfile
from functools import partial
from pathlib import Path

from elinfer.tagging import MostFrequentTagger, Tagger, evaluate, read_corpus
from elinfer.tagging.sentences import untag
from elinfer.tagging.text_evaluation import running_text, score_text
from elinfer.tagging.writing import render
from validation.tagging import corpora, measures

# By how many points F1 from running text may fall short of the accuracy on gold words.
LARGEST_LOSS = {"Maltese": 1.5, "Wolof": 2.5}
FEATURES_MEMORY = 1e9
# UDPipe's defaults are 100 epochs of the tokenizer and 20 iterations of the tagger.
EPOCHS, ITERATIONS = 15, 20
SHARE_TAGGED = 0.3


def run(bench):
    found = {name: files for name in corpora.UNIVERSAL if (files := corpora.files(bench, name))}
    if not found:
        return
    size = bench.size(full=None, quick=40)

    def read(name, column="upos"):
        return [read_corpus(found[name][part], column=column)[:size] for part in ("train", "test")]

    # First, while this process is small: a child's peak starts from its parent's size.
    memory = measures.resident_bytes(*read("Wolof", "feats")) if "Wolof" in found else 0
    peers = {}
    if not bench.quick and bench.has("ufal.udpipe"):
        from validation.tagging.udpipe import UDPipe

        bench.packages.append("ufal.udpipe")
        for name in found.keys() & LARGEST_LOSS.keys():
            peers[name] = UDPipe(found[name]["train"], found[name]["dev"], EPOCHS, ITERATIONS)
    accuracy, speed, partly = [], [], []
    for name in found:
        training, test = read(name)
        tagger = Tagger().fit(training[:20])
        tagger.tag_text("compile")
        seconds = measures.processor_seconds(partial(_train, tagger, training))
        accuracy += _accuracy_rows(bench, name, test, tagger, peers.get(name))
        speed += _speed_rows(bench, name, test, tagger, seconds, peers.get(name))
        partly.append({"corpus": name} | _partly_tagged(training, test, tagger))
    note = (
        f"UDPipe's tokenizer was trained for {EPOCHS} epochs and not its default 100, to save "
        "time; its other settings are the defaults. It keeps its best epoch and iteration on the "
        "development file, which elinfer does not see. "
    ) * bool(peers)
    bench.table("accuracy", accuracy, note + measures.command(bench), digits=2)
    note = "UDPipe also learns and writes lemmas, XPOS and features. " * bool(peers)
    bench.table("cost", speed, f"Processor time. {note}{measures.command(bench, True)}", digits=1)
    bench.table("partial", partly, measures.command(bench), digits=2)
    if "Wolof" in found:
        _features(bench, *read("Wolof", "feats"), memory, peers.get("Wolof"))


def _train(tagger, training):
    """The first text makes the tagger learn to split."""
    tagger.fit(training).split_text("")


def _parsed(content: str, column: str = "upos"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "found.conllu").write_text(content, encoding="utf-8")
        return read_corpus(Path(folder, "found.conllu"), column=column)


def _on_gold_words(peer, test, column="upos"):
    blank = [[(word, None) for word in words] for words in untag(test)]
    found = _parsed(peer.annotate(render(blank, "conllu"), "conllu"), column)
    pairs = [pair for both in zip(test, found, strict=True) for pair in zip(*both, strict=True)]
    return sum(gold == given for gold, given in pairs) / len(pairs)


def _accuracy_rows(bench, name, test, tagger, peer):
    text = running_text(test)
    answers = {"elinfer": (tagger.tag_text(text), tagger.accuracy(test))}
    if peer:
        answers["UDPipe"] = _parsed(peer.annotate(text)), _on_gold_words(peer, test)
    rows = []
    for system, (sentences, on_gold) in answers.items():
        scores = 100 * score_text(test, sentences)["F1"]
        loss = 100 * on_gold - scores["tagged words"]
        rows.append(
            {"corpus": name, "system": system, **scores.add_suffix(", F1")}
            | {"accuracy on gold words": 100 * on_gold, "loss": loss}
        )
    if not bench.quick and rows[0]["loss"] > LARGEST_LOSS.get(name, 100):
        bench.problems.append(f"{name}: running text costs {rows[0]['loss']:.2f} points")
    return rows


def _speed_rows(bench, name, test, tagger, training_seconds, peer):
    text = running_text(test)
    tasks = {"elinfer": lambda: render(tagger.tag_text(text), "conllu")}
    training = {"elinfer": training_seconds}
    if peer:
        tasks["UDPipe"], training["UDPipe"] = partial(peer.annotate, text), peer.training_seconds
    seconds = measures.interleaved_seconds(tasks, bench.size(full=4.0, quick=0.0))
    return [
        {"corpus": name, "system": system, "training, s": training[system]}
        | {"text to CoNLL-U, words/s": int(round(sum(map(len, test)) / seconds[system], -2))}
        | ({"speed-up over UDPipe": seconds["UDPipe"] / seconds[system]} if peer else {})
        for system in tasks
    ]


def _partly_tagged(training, test, tagger):
    rng = random.Random(0)

    def thinned(sentences):
        return [[(w, t if rng.random() < SHARE_TAGGED else None) for w, t in s] for s in sentences]

    given = thinned(test)
    rest = [
        [(word, None if kept else tag) for (word, tag), (_, kept) in zip(*both, strict=True)]
        for both in zip(test, given, strict=True)
    ]
    guided = [
        gold == found
        for both in zip(rest, tagger.complete(given), strict=True)
        for gold, found in zip(*both, strict=True)
        if gold[1]
    ]
    whole = [sentence for sentence in training if rng.random() < SHARE_TAGGED]
    return {
        "the rest, unguided": 100 * tagger.accuracy(rest),
        "the rest, guided": 100 * sum(guided) / len(guided),
        f"trained on {SHARE_TAGGED:.0%} of words": 100
        * Tagger().fit(thinned(training)).accuracy(test),
        f"on {SHARE_TAGGED:.0%} of sentences": 100 * Tagger().fit(whole).accuracy(test),
    }


def _features(bench, training, test, memory, peer):
    tagger = Tagger()
    seconds = measures.processor_seconds(partial(tagger.fit, training))
    scores = {"elinfer": tagger.accuracy(test)}
    scores |= {"UDPipe": _on_gold_words(peer, test, "feats")} if peer else {}
    scores["most frequent bundle"] = evaluate(MostFrequentTagger().fit(training), test).accuracy
    note = (
        f"Wolof, on gold words: {len(tagger.tags)} bundles. Training takes {seconds:.0f} s, and a "
        f"process that trains and tags peaks at {memory / 1e9:.2f} GB. {measures.command(bench)}"
    )
    rows = [{"system": name, "all features right, %": 100 * x} for name, x in scores.items()]
    bench.table("features", rows, note, digits=2)
    if memory > FEATURES_MEMORY:
        bench.problems.append(f"features took {memory / 1e9:.2f} GB")

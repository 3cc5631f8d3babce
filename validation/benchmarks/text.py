"""Complexity and shortening on OneStopEnglish, under references that lack the article.

ELINFER_ONESTOP_DIR is a folder that holds OneStopEnglish/elementary and OneStopEnglish/advanced.
"""

import math
import os
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import elinfer
from elinfer.text import LanguageModel, Text, compare, complexity, read, shorten
from elinfer.text.language_model import per_word
from elinfer.text.shortening import heaviest

FOLDS, SHARE, TARGET = 10, 0.5, 0.97
COMMAND = "`python -m validation.benchmarks text`."


class Article(NamedTuple):
    elementary: Text
    advanced: Text
    model: LanguageModel
    #: The model and the ridge were chosen on the other articles.
    is_held_out: bool


def run(bench):
    root = os.environ.get("ELINFER_ONESTOP_DIR")
    paths = sorted(Path(root, "OneStopEnglish", "elementary").glob("*-ele.txt")) if root else []
    if not paths:
        bench.note("Skipped: set ELINFER_ONESTOP_DIR to a folder that holds OneStopEnglish.")
        return
    articles = _articles(paths[: bench.size(full=None, quick=6)])
    held_out = [each for each in articles if each.is_held_out]
    _order(bench, articles)
    _shortening(bench, held_out)
    _coverage(bench, held_out)


def _articles(paths):
    plain = [read(path) for path in paths]
    models = [
        LanguageModel([text for i, text in enumerate(plain) if i % FOLDS != fold])
        for fold in range(FOLDS)
    ]
    others = [path.parents[1] / "advanced" / path.name.replace("-ele.", "-adv.") for path in paths]
    return [
        Article(plain[i], read(other), models[i % FOLDS], is_held_out=i % 3 > 0)
        for i, other in enumerate(others)
    ]


def _words(sentences):
    return [word for sentence in sentences for word in sentence.words]


def _add_one(text, model):
    total = model.n_words + len(model.counts) + 1
    return np.mean([math.log2(total / (model.counts[w] + 1)) for w in _words(text.sentences)])


MEASURES = {
    "word frequencies, add-one": _add_one,
    "words per sentence": lambda text, _: text.n_words / len(text.sentences),
    "letters per word": lambda text, _: np.mean([len(w) for w in _words(text.sentences)]),
}


def _order(bench, articles):
    tests = [compare(each.advanced, each.elementary, each.model) for each in articles]
    right = {"elinfer": [test.difference > 0 for test in tests]}
    right["elinfer, and p ≤ 0.05"] = [test.difference > 0 and test.pvalue <= 0.05 for test in tests]
    for name, measure in MEASURES.items():
        right[name] = [
            measure(a.advanced, a.model) > measure(a.elementary, a.model) for a in articles
        ]
    table, held_out = pd.DataFrame(right), np.array([each.is_held_out for each in articles])
    parts = {"held out": table[held_out], "used for choosing": table[~held_out], "all": table}
    columns = {
        f"{name} ({len(part)})": part.apply(lambda x: f"{x.mean():.1%} ({x.sum()})")
        for name, part in parts.items()
    }
    note = f"Articles whose elementary version is scored easier than the advanced one. {COMMAND}"
    bench.table("order", pd.DataFrame(columns).rename_axis("measure"), note)
    if (share := table["elinfer"][held_out].mean()) < TARGET and not bench.quick:
        bench.problems.append(f"{share:.1%} of articles in order misses the target, {TARGET:.0%}")


def _overlap(first, second):
    return 2 * (first & second).total() / (first.total() + second.total())


def _pairs(sentences):
    return Counter(pair for sentence in sentences for pair in pairwise(sentence.words))


def _judged(article, rng):
    text, model, plain = article.advanced, article.model, article.elementary.sentences
    bits, common = model.score(text), model.commonest(1 / 2)

    def content(sentences):
        return Counter(word for word in _words(sentences) if word not in common)

    choices = {
        "penalized program": shorten(text, model, SHARE).kept,
        "first sentences": heaviest(text, -np.arange(len(bits)), SHARE),
        "easiest sentences": heaviest(text, -np.array([each.mean() for each in bits]), SHARE),
        "random sentences": heaviest(text, rng.random(len(bits)), SHARE),
    }
    whole = content(text.sentences)
    for method, positions in choices.items():
        kept = [text.sentences[i] for i in positions]
        part = content(kept)
        norms = math.hypot(*part.values()) * math.hypot(*whole.values())
        yield {
            "kept": method,
            "ROUGE-1": _overlap(Counter(_words(kept)), Counter(_words(plain))),
            "ROUGE-2": _overlap(_pairs(kept), _pairs(plain)),
            "content cosine": sum(part[word] * whole[word] for word in part) / norms,
            "change in bits per word": per_word(bits[i] for i in positions) - per_word(bits),
        }


def _shortening(bench, articles):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame([row for each in articles for row in _judged(each, rng)])
    methods = {name: part.drop(columns="kept") for name, part in rows.groupby("kept", sort=False)}
    table = {name: part.mean().map("{:.3f}".format) for name, part in methods.items()}
    for rival in ("first sentences", "easiest sentences"):
        gaps = methods["penalized program"] - methods[rival].to_numpy()
        table[f"program − {rival}"] = gaps.apply(
            lambda gap: "{:.3f} to {:.3f}".format(*np.ravel(elinfer.mean(gap).conf_int()))
        )
    teachers = np.mean(
        [
            per_word(a.model.score(a.elementary)) - per_word(a.model.score(a.advanced))
            for a in articles
        ]
    )
    note = (
        f"Keeping {SHARE:.0%} of the words of {len(articles)} held-out advanced articles: means, "
        "and 95% intervals for the differences. ROUGE is the F1 of the words, or pairs of words, "
        "shared with the elementary version. The cosine is with the whole article's content words. "
        f"The teachers' rewriting changes the bits per word by {teachers:.2f}. {COMMAND}"
    )
    bench.table("shortening", pd.DataFrame(table).T.rename_axis("kept"), note)


def _coverage(bench, articles):
    """The advanced sentences that one model has not seen are the population."""
    model, rng = articles[0].model, np.random.default_rng(0)
    sentences = [s for each in articles if each.model is model for s in each.advanced.sentences]
    truth = per_word(model.bits(each.words) for each in sentences)
    draws, rows = bench.size(full=1000, quick=5), []
    for size in (10, 40):
        covered = []
        for _ in range(draws):
            chosen = rng.integers(len(sentences), size=size)
            text = Text("\n\n".join(sentences[i].text for i in chosen))
            bits = np.concatenate(model.score(text))
            plain = stats.ttest_1samp(bits, truth).confidence_interval()
            covered.append(
                [a <= truth <= b for a, b in (complexity(text, model).conf_int(), plain)]
            )
        ours, theirs = (f"{share:.1%}" for share in np.mean(covered, axis=0))
        rows.append({"sentences": size, "elinfer": ours, "t interval over words": theirs})
    note = (
        f"Coverage of 95% intervals, in {draws:,} texts drawn at random from {len(sentences):,} "
        f"advanced sentences. {COMMAND}"
    )
    bench.table("coverage", rows, note)

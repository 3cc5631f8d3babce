"""What the tagger's divergences, penalties and feature sets, and Method 2, do to accuracy."""

from collections import defaultdict
from functools import partial

import pandas as pd

from elinfer.tagging import Tagger
from validation.tagging import corpora, measures

OPTIONS = [
    {},
    {"divergence": 1.5},
    {"divergence": "et"},
    {"divergence": "chi2"},
    {"divergence": "hellinger"},
    {"divergence": "el"},
    {"penalty": "held-out"},
    {"penalty": "ledoit-wolf"},
    {"beam": 1},
    {"history": False},
    {"features": "paper"},
    {"features": "paper", "min_count": 11},
]


def run(bench):
    splits = list(corpora.splits(bench))
    if not splits:
        return
    Tagger().fit(splits[0].training[:20])
    rows, seconds = [], []
    for options in OPTIONS:
        name = ", ".join(f"`{key}={value!r}`" for key, value in options.items())
        rows.append({"options": name or "defaults"})
        seconds.append(0.0)
        for split in splits:
            tagger = Tagger(**options)
            seconds[-1] += measures.processor_seconds(partial(tagger.fit, split.training))
            rows[-1][split.name] = 100 * tagger.accuracy(split.test)
        rows[-1]["training time"] = f"{seconds[-1] / seconds[0]:.1f}×"
    bench.table("accuracy", rows, f"Accuracy in %. {measures.command(bench)}", digits=2)
    note = (
        "Accuracy in %. The second corpus is the first half of the test sentences, and the other "
        f"half is tagged. {measures.command(bench)}"
    )
    bench.table("second", _second_corpus(splits), note, digits=2)


def _second_corpus(splits):
    columns = defaultdict(dict)
    for name, first, test in splits:
        second, rest = test[: len(test) // 2], test[len(test) // 2 :]
        for method, sentences, theta_from in [
            ("`fit(first)`", first, None),
            ("`fit(second)`", second, None),
            ("`fit(first, theta_from=second)`", first, second),
            ("`fit(first + second)`", first + second, None),
        ]:
            tagger = Tagger().fit(sentences, theta_from=theta_from)
            columns[name][method] = 100 * tagger.accuracy(rest)
    return pd.DataFrame(columns).rename_axis("training")

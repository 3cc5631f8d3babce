"""Self-training with 12,000 labelled words: each selection beside random selection."""

from collections import defaultdict

import numpy as np
import pandas as pd

from elinfer.tagging import Tagger, self_train
from elinfer.tagging.selection import SELECTIONS
from elinfer.tagging.sentences import untag
from validation.tagging import corpora, measures

LABELLED_WORDS = 12_000
METHODS = {
    **{
        f"{name}, every round kept": {"selection": name, "word_features": False, "guarded": False}
        for name in SELECTIONS
    },
    "word features, always kept": {"rounds": 0, "guarded": False},
    "word features and confidence, all kept": {"guarded": False},
    "the defaults": {},
}


def run(bench):
    subsets, columns = bench.size(full=3, quick=1), defaultdict(dict)
    for split in list(corpora.splits(bench))[: bench.size(None, 1)]:
        starts, reductions = [], defaultdict(list)
        for subset in range(subsets):
            labelled, unlabelled = _divide(split.training, subset / subsets)
            starts.append(Tagger().fit(labelled).accuracy(split.test))
            for name, options in METHODS.items():
                accuracy = self_train(labelled, unlabelled, **options).tagger.accuracy(split.test)
                reductions[name].append(100 * (accuracy - starts[-1]) / (1 - starts[-1]))
        column = columns[split.name]
        for name, part in (("labelled", labelled), ("unlabelled", unlabelled)):
            column[f"{name} words"] = f"{round(sum(map(len, part)), -2):,}"
        column["accuracy at the start"] = f"{np.mean(starts):.2%}"
        for name, runs in reductions.items():
            column[name] = f"{np.mean(runs):.1f} ({min(runs):.1f} to {max(runs):.1f})"
    if columns:
        note = (
            f"Reduction of test errors in %: the mean and range over {subsets} choices of the "
            f"labelled sentences. {measures.command(bench)}"
        )
        bench.table("errors", pd.DataFrame(columns).rename_axis("method"), note)


def _divide(sentences, start: float):
    """Keep the tags of a run of sentences, or of half a small corpus; the rest lose theirs."""
    first = int(start * len(sentences))
    turned = sentences[first:] + sentences[:first]
    ends = np.cumsum([len(sentence) for sentence in turned])
    cut = np.searchsorted(
        ends, LABELLED_WORDS if ends[-1] > 1.5 * LABELLED_WORDS else ends[-1] // 2
    )
    return turned[:cut], untag(turned[cut:])

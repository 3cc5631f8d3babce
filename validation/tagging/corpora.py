"""The four treebanks. NLTK finds the first, by NLTK_DATA or otherwise; the rest are folders of
Universal Dependencies under ELINFER_UD_DIR."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elinfer.errors import InputError
from elinfer.tagging import read_corpus

TREEBANK_TRAINING_SENTENCES = 3131
UNIVERSAL = {"Wolof": "UD_Wolof-WTB", "Maltese": "UD_Maltese-MUDT", "Kabyle": "UD_Kabyle-ADPT"}


class Split(NamedTuple):
    name: str
    training: list
    test: list


def treebank(bench) -> Split | None:
    try:
        sentences = read_corpus("nltk:treebank")
    except InputError as error:
        bench.note(f"Skipped: {error}.")
        return None
    cut = TREEBANK_TRAINING_SENTENCES
    return Split("Treebank", sentences[:cut], sentences[cut:])


def files(bench, name: str) -> dict[str, Path | None] | None:
    """Return a treebank's files, "train", "dev" and "test". It may have no "dev"."""
    root = os.environ.get("ELINFER_UD_DIR")
    found = {
        part: root and next(Path(root, UNIVERSAL[name]).glob(f"*-ud-{part}.conllu"), None)
        for part in ("train", "dev", "test")
    }
    if not (found["train"] and found["test"]):
        bench.note(f"Skipped: set ELINFER_UD_DIR to a folder that holds {UNIVERSAL[name]}.")
        return None
    return found


def universal(bench, name: str) -> Split | None:
    found = files(bench, name)
    return found and Split(name, read_corpus(found["train"]), read_corpus(found["test"]))


def splits(bench) -> Iterator[Split]:
    """Yield the corpora that are installed; in a quick run, only their first sentences."""
    for split in [treebank(bench), *(universal(bench, name) for name in UNIVERSAL)]:
        if split is not None:
            size = bench.size(full=None, quick=60)
            yield Split(split.name, split.training[:size], split.test[:size])

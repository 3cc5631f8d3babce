import io
import json
import zipfile
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest

from elinfer.errors import InputError
from elinfer.program.penalties import Ridge
from elinfer.tagging import Tagger
from elinfer.tagging.sentences import untag
from tests.tagging import toy

# Trained on the toy language by version 0.1.0, with its answers then. Never write these again.
FIXTURE = Path(__file__).parent / "data" / "version1.model"
WORDS = untag(toy.corpus(1, seed=5))[0]


def edited(path, name, change, original=FIXTURE):
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.namelist():
            content = source.read(entry)
            target.writestr(entry, change(content) if entry == name else content)
    return path


def test_a_model_of_version_one_still_gives_its_answers():
    expected = json.loads(FIXTURE.with_suffix(".json").read_text(encoding="utf-8"))
    found = Tagger.load(FIXTURE).predict_proba(expected["words"])
    assert list(found.columns) == expected["tags"]
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)


def test_a_model_of_version_one_is_loaded_whole_and_tags_as_it_did(tmp_path):
    expected = json.loads(FIXTURE.with_name("version1-tags.json").read_text(encoding="utf-8"))
    sentences = untag(toy.corpus(len(expected), seed=7))
    Tagger.load(FIXTURE).save(tmp_path / "again")
    with zipfile.ZipFile(FIXTURE) as old, zipfile.ZipFile(tmp_path / "again") as new:
        assert old.namelist() == new.namelist()
        assert all(old.read(name) == new.read(name) for name in old.namelist()[1:])
        before, after = (json.loads(each.read("header.json")) for each in (old, new))
    assert (before.pop("version"), after["version"], before.pop("written_by")) == (1, 2, "0.1.0")
    assert before.items() <= after.items()
    for tagger in map(Tagger.load, (FIXTURE, tmp_path / "again")):
        found = tagger.predict_sents(sentences)
        assert [" ".join(each.tags) for each in found] == list(map(itemgetter(0), expected))
        chances = [each.probability for each in found]
        np.testing.assert_allclose(chances, list(map(itemgetter(1), expected)), atol=1e-5)
        assert tagger.tag_text("ta bakat.") == [tagger.tag(["ta", "bakat", "."])]


def test_the_segmenter_is_saved_and_checked(writer, tmp_path):
    writer.save(tmp_path / "model")
    text = " ".join(map(toy.as_text, toy.corpus(30, seed=3)))
    assert Tagger.load(tmp_path / "model").tag_text(text) == writer.tag_text(text)

    def change(content):
        header = json.loads(content)
        header["segmenter"]["rules"][0][3] = "\t\n"
        return json.dumps(header)

    with pytest.raises(InputError, match="multiword rules"):
        Tagger.load(edited(tmp_path / "bad", "header.json", change, tmp_path / "model"))


@pytest.mark.parametrize(
    "options", [{}, {"divergence": "et", "penalty": Ridge(0.001), "features": "paper", "beam": 2}]
)
def test_a_saved_model_is_the_same_model(tmp_path, options):
    tagger = Tagger(**options).fit(toy.corpus(20))
    tagger.save(tmp_path / "first")
    loaded = Tagger.load(tmp_path / "first")
    np.testing.assert_array_equal(loaded.predict_proba(WORDS), tagger.predict_proba(WORDS))
    loaded.fit(toy.corpus(20)).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_failed_save_leaves_the_old_file(tagger, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise OSError("the disk is full")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(OSError, match="full"):
        tagger.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("length", [0, 10, 5000, -1])
def test_a_truncated_file(tmp_path, length):
    (tmp_path / "model").write_bytes(FIXTURE.read_bytes()[:length])
    with pytest.raises(InputError, match="truncated or damaged"):
        Tagger.load(tmp_path / "model")


def test_a_newer_file(tmp_path):
    def change(content):
        return json.dumps(json.loads(content) | {"version": 3})

    with pytest.raises(InputError, match=r"newer model \(version 3.*upgrade"):
        Tagger.load(edited(tmp_path / "model", "header.json", change))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("weights/rows.npy", lambda rows: rows + 10**6),
        ("weights/indptr.npy", lambda indptr: indptr[::-1]),
        ("weights/values.npy", lambda values: values * np.nan),
        ("weights/history.npy", lambda history: history[1:]),
        ("lexicon/entries.npy", lambda entries: entries[1:]),
        ("vectors/vectors.npy", lambda vectors: vectors[1:]),
        ("weights/keys.npy", lambda keys: keys.astype(object)),
    ],
)
def test_unsound_or_pickled_arrays_are_refused(tmp_path, name, change):
    def rewrite(content):
        np.save(out := io.BytesIO(), change(np.load(io.BytesIO(content))))
        return out.getvalue()

    with pytest.raises(InputError, match="damaged"):
        Tagger.load(edited(tmp_path / "model", name, rewrite))

import json
from pathlib import Path

import conllu
import pytest

from elinfer.cli import main
from elinfer.tagging import Tagger, read_corpus
from elinfer.tagging.sentences import untag
from tests.tagging import toy

TRAINING, TEST = toy.corpus(40), toy.corpus(30, seed=1, noise=0.1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tag")
    (folder / "train.conllu").write_text(toy.as_conllu(TRAINING), encoding="utf-8")
    assert main(["tag", "train", str(folder / "train.conllu"), "-o", str(folder / "model")]) == 0
    return (folder / "model").read_bytes()


@pytest.fixture
def tag(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(model)
    Path("train.conllu").write_text(toy.as_conllu(TRAINING), encoding="utf-8")
    Path("test.conllu").write_text(toy.as_conllu(TEST), encoding="utf-8")
    Path("text.txt").write_text("\n".join(map(" ".join, untag(TEST))), encoding="utf-8")

    def tag(line, status=0):
        found = main(["tag", *line.split()])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return tag


def test_training_is_the_librarys(tag):
    output = tag("train train.conllu -o other --divergence 1.5 --penalty 2 --no-history -q")
    assert output.out == output.err == ""
    Tagger(1.5, penalty=2, history=False).fit(TRAINING).save("expected")
    assert Path("other").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize(("column", "place"), [("upos", 3), ("xpos", 4)])
def test_prediction_changes_only_the_column_of_the_model(tag, column, place):
    assert "passes" in tag(f"train train.conllu -o model --column {column}").err
    content = b"\xef\xbb\xbf" + Path("test.conllu").read_bytes().replace(b"\n", b"\r\n")
    Path("in.conllu").write_bytes(content)
    tag("predict model in.conllu -o out.conllu")
    before, after = (
        [line.split(b"\t") for line in data.split(b"\n")]
        for data in (content, Path("out.conllu").read_bytes())
    )
    assert before != after
    assert [f[:place] + f[place + 1 :] for f in before] == [
        f[:place] + f[place + 1 :] for f in after
    ]
    assert read_corpus("out.conllu", column=column) == Tagger.load("model").tag_sents(untag(TEST))


def test_plain_text_becomes_word_tag_or_json(tag):
    Path("short.txt").write_text("ta bakat gulien.\n\nwa\n")
    output = tag("predict model short.txt --split-punctuation").out
    assert output == "ta/DET bakat/NOUN gulien/VERB ./PUNCT\n\nwa/DET\n"
    first, _ = json.loads(tag("predict model short.txt --json").out)["sentences"]
    assert first["tags"][0] == "DET" and 0 < first["probability"] <= min(first["confidences"])


def test_text_that_looks_tagged_and_tags_that_the_model_lacks_get_a_warning(tag):
    Path("odd.txt").write_text("ta/ti wa/DET deg/ar")
    assert "such as 'ar', 'ti'; their words count as errors (2" in tag("evaluate model odd.txt").err
    assert "all are replaced" in tag("predict model odd.txt").err
    assert not tag("predict model odd.txt --retag").err
    Path("odd.txt").write_text("ta/ti")
    assert "pass --format text" in tag("predict model odd.txt").err
    assert tag("predict model odd.txt --format text").out.startswith("ta/ti/")


def test_evaluation(tag):
    tag("train train.conllu -o weak --features paper --min-count 11")
    line = "evaluate model test.conllu --compare weak --baseline train.conllu"
    result, accuracy = json.loads(tag(f"{line} --json").out), Tagger.load("model").accuracy(TEST)
    assert result["conf_int"][0] < result["accuracy"] == accuracy < result["conf_int"][1]
    assert result["compare"]["accuracy"] == Tagger.load("weak").accuracy(TEST)
    assert result["baseline"]["difference"] > 0
    assert f"{accuracy:.2%}" in tag(line).out
    folds = json.loads(tag("evaluate train.conllu --folds 3 --beam 2 --json").out)
    assert len(folds["fold_accuracies"]) == 3 and folds["baseline"]["difference"] > 0


def test_self_training(tag):
    output = tag("self-train train.conllu --unlabelled text.txt --held-out test.conllu -o more")
    assert "word features" in output.out and "round 1" in output.err
    assert Tagger.load("more").accuracy(TEST) >= Tagger.load("model").accuracy(TEST)


def test_bad_input_exits_with_one_line(tag):
    before = Path("train.conllu").read_bytes()
    Path("empty.txt").touch()
    for line, message in {
        "train text.txt -o new": "line 1: found no tags",
        "train absent -o new": "absent: No such file",
        "train train.conllu -o train.conllu": "also an input",
        "train train.conllu -o absent/new": "folder does not exist",
        "train train.conllu -o new --beam 0": "beam",
        "train train.conllu -o new --format xml": "unknown",
        "train train.conllu -o new --encoding klingon": "unknown",
        "train train.conllu -o new --column lemma": "upos",
        "predict text.txt model": "not a tagger model",
        "predict model test.conllu --split-punctuation": "only in plain text",
        "predict model empty.txt -o new": "no words",
        "predict model empty.txt --raw -o new": "no words",
        "predict model test.conllu --raw": "not running text",
        "predict model text.txt --raw --format csv": "--raw reads running text",
        "predict model page.html --raw": "save it as .txt",
        "predict model test.conllu --column feats": "cannot fill the column feats",
        "predict model text.txt --unwrapped": "needs --raw",
        "predict model text.txt --confidences": "no place for confidences",
        "predict model text.txt --json -o new.conllu": "does not go with",
        "predict model text.txt -o new.xlsx": "name a .conllu",
        "predict model text.txt --output-format xml": "unknown",
        "train train.conllu -o new --column feats": "no word has any FEATS",
        "evaluate model test.conllu --raw": "has no text",
        "evaluate test.conllu --raw --folds 2": "--raw takes",
        "evaluate test.conllu": "give a MODEL",
        "evaluate model test.conllu --beam 2": "need --folds",
        "evaluate model test.conllu --alpha 95": "between 0 and 1",
        "evaluate test.conllu --folds 1": "folds",
        "self-train train.conllu --unlabelled text.txt -o new --selection best": "unknown",
    }.items():
        output = tag(line, status=2)
        assert message in output.err and output.err.count("\n") == 1 and not output.out
    assert not Path("new").exists() and Path("train.conllu").read_bytes() == before


@pytest.mark.parametrize("action", ["train", "self-train --unlabelled text.txt"])
def test_a_model_replaces_a_model_but_not_a_corpus(tag, action):
    before = Path("test.conllu").read_bytes()
    assert "looks like a corpus" in tag(f"{action} -o test.conllu train.conllu", 2).err
    assert Path("test.conllu").read_bytes() == before
    Path("model").rename("model.conllu")
    assert "saved" in tag("train -o model.conllu train.conllu").err


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_by_name(tag, name):
    assert tag(f"predict model text.txt -o {name}").out == tag("predict model text.txt").out


@pytest.mark.parametrize(
    "content",
    [
        "ta bakat/ADJ gulien 1/2 .\n",
        "ta/_ bakat/ADJ gulien/_ 1/2/_ ./_\n",
        "ta\nbakat\tADJ\ngulien\n1/2\n.\n",
        "ta\nbakat ADJ\ngulien\n1/2\n.\n",
        "ta,\nbakat,ADJ\ngulien,\n1/2,\n.,\n",
        toy.as_conllu([[("ta", "_"), ("bakat", "ADJ"), ("gulien", "_"), ("1/2", "_"), (".", "_")]]),
    ],
)
def test_the_tags_of_a_partly_tagged_file_are_kept(tag, content):
    Path("partly").write_text(content)
    words, tagger = ["ta", "bakat", "gulien", "1/2", "."], Tagger.load("model")
    assert "1 of 5 words" in tag("predict model partly -o out").err
    given = [(word, "ADJ" if word == "bakat" else None) for word in words]
    assert read_corpus("out") == tagger.complete([given]) != [tagger.tag(words)]
    tag("predict model partly -o out --retag")
    assert read_corpus("out") == [tagger.tag(words)]
    tag("predict model partly -o out.conllu --confidences")
    (sentence,) = conllu.parse(Path("out.conllu").read_text())
    assert [word["misc"] is None for word in sentence] == [word == "bakat" for word in words]


def test_a_tag_that_the_model_lacks_is_kept_with_a_warning(tag):
    Path("partly.txt").write_text("ta/DET bakat/NUON gulien ./PUNCT\n")
    output = tag("predict model partly.txt")
    assert "'NUON'" in output.err and output.out == "ta/DET bakat/NUON gulien/VERB ./PUNCT\n"


def test_a_partly_tagged_file_trains_and_evaluates(tag):
    Path("partly.conllu").write_text(toy.as_conllu(TRAINING).replace("\tADJ\t", "\t_\t"), "utf-8")
    count = sum(found != "ADJ" for sentence in TRAINING for _, found in sentence)
    messages = tag("train partly.conllu -o model").err
    assert "words with no tag" in messages and f"5 tags, from {count} words" in messages
    assert (
        json.loads(tag("evaluate model partly.conllu --json").out)["summary"]["all"]["words"]
        == count
    )


@pytest.mark.parametrize("source", ["text.txt", "test.conllu"])
def test_the_format_follows_the_suffix(tag, source):
    expected = Tagger.load("model").tag_sents(untag(TEST))
    for suffix, format in {"CoNLLU": "conllu", "tsv": "columns", "csv": "csv"}.items():
        tag(f"predict model {source} -o out.{suffix}")
        assert read_corpus(f"out.{suffix}", format) == expected
    tag(f"predict model {source} -o out.txt --output-format word/tag")
    assert read_corpus("out.txt", "word/tag") == expected
    tag(f"predict model {source} -o out.json")
    assert Path("out.json").read_text("utf-8") == tag(f"predict model {source} --json").out


def test_raw_text_becomes_conllu_and_then_gets_its_features(tag):
    Path("written.conllu").write_text(toy.as_treebank(toy.corpus(120)), encoding="utf-8")
    gold = toy.corpus(5, seed=1)
    Path("story.txt").write_text("\r\n".join(map(toy.as_text, gold)), encoding="utf-16", newline="")
    assert "NLTK's rules" in tag("predict model story.txt --raw --encoding utf-16").err
    tag("train written.conllu -o model")
    tag("train written.conllu -o features --column feats")
    assert not tag(
        "predict model story.txt --raw --encoding utf-16 -o story.conllu --confidences"
    ).err
    tag("predict features story.conllu -o full.conllu --confidences")
    sentences = conllu.parse(Path("full.conllu").read_text(encoding="utf-8"))
    assert [each.metadata["text"] for each in sentences] == list(map(toy.as_text, gold))
    assert read_corpus("full.conllu") == gold
    assert read_corpus("full.conllu", column="feats") == toy.with_features(gold)
    assert {"UposConfidence", "FeatsConfidence"} <= set(sentences[0][-1]["misc"])
    tag("predict model full.conllu -o again.conllu")
    assert "UposConfidence" not in Path("again.conllu").read_text(encoding="utf-8")
    assert (
        json.loads(tag("evaluate model story.conllu --raw --json").out)["tagged words"]["F1"] == 1
    )
    tag("self-train written.conllu --unlabelled text.txt --raw --no-word-features -o more")
    assert untag(Tagger.load("more").tag_text(toy.as_text(gold[0]))) == untag(gold[:1])


def test_folds_take_no_model(tag):
    assert "leave out the model" in tag("evaluate model test.conllu --folds 2", 2).err


def test_running_text_and_split_text_are_not_mistaken_for_each_other(tag):
    Path("story.txt").write_text(" ".join(map(toy.as_text, TEST)), encoding="utf-8")
    assert "pass --raw" in tag("predict model story.txt").err
    assert not tag("predict model story.txt --split-punctuation").err
    assert not tag("predict model text.txt").err
    Path("test.conllu").rename("treebank.txt")
    assert "not running text" in tag("predict model treebank.txt --raw", 2).err
    Path("story.txt").write_text("ta dun.", encoding="utf-16-le")
    assert "utf-16" in tag("predict model story.txt --raw", 2).err

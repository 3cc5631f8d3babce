import subprocess
import sys

import conllu
import nltk
import pytest
from nltk.corpus.reader import TaggedCorpusReader

from elinfer.errors import InputError
from elinfer.tagging import read_corpus, read_text
from elinfer.tagging.corpora import Document
from elinfer.tagging.sentences import untag

# Model-labelled.
SENTENCES = [
    [("#", "SYM"), ("1/2", "NUM"), ("ⴰⵎⴰⵏ", "NOUN"), (",", "PUNCT")],
    [("de", "ADP"), ("el", "DET"), ("/", "SYM"), ("", "X")],
]
CONLLU = """\
# text = a comment\twith a tab
1\t#\t_\tSYM\ts\t_\t0\troot\t_\t_
2\t1/2\t_\tNUM\tn\t_\t1\tdep\t_\t_
2.1\tgone\t_\tVERB\tv\t_\t_\t_\t1:dep\t_
3\tⴰⵎⴰⵏ\t_\tNOUN\tn\t_\t1\tdep\t_\tSpaceAfter=No
4\t,\t_\tPUNCT\tp\t_\t1\tdep\t_\t_

# a sentence with no words


1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\t_\tADP\ta\t_\t0\troot\t_\t_
2\tel\t_\tDET\td\t_\t1\tdep\t_\t_
3\t/\t_\tSYM\ts\t_\t1\tdep\t_\t_
4\t\t_\tX\tx\t_\t1\tdep\t_\t_"""
FILES = {
    "conllu": CONLLU,
    "word/tag": "#/SYM 1/2/NUM  ⴰⵎⴰⵏ/NOUN\t,/PUNCT\n\nde/ADP el/DET //SYM /X\n",
    "columns": "#\tSYM\n1/2\tNUM\nⴰⵎⴰⵏ\tNOUN\n,\tPUNCT\n\t\n\nde\tADP\nel\tDET\t\n/\tSYM\n\tX\n",
    "csv": 'Word,Tag\n#,SYM\n1/2,NUM\nⴰⵎⴰⵏ,NOUN\n",",PUNCT\n,\nde,ADP\nel,DET\n/,SYM\n,X\n',
    "quoted": "\n".join("".join(f'"{w}"\t"{t}"\n' for w, t in s) for s in SENTENCES),
    "semicolons": "#;SYM\n1/2;NUM\nⴰⵎⴰⵏ;NOUN\n,;PUNCT\n;\nde;ADP\nel;DET\n/;SYM\n;X\n",
}


@pytest.fixture
def write(tmp_path):
    def write(content, encoding="utf-8"):
        (tmp_path / "corpus.txt").write_bytes(content.encode(encoding))
        return tmp_path / "corpus.txt"

    return write


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_every_format_gives_the_same_sentences(write, format, mark, ending):
    path = write(mark + FILES[format].replace("\n", ending))
    assert read_corpus(path) == SENTENCES
    assert read_text(path) == untag(SENTENCES)


def test_conllu_agrees_with_the_conllu_package(write):
    parsed = conllu.parse(CONLLU)
    words = [[(t["form"], t["xpos"]) for t in s if isinstance(t["id"], int)] for s in parsed]
    assert read_corpus(write(CONLLU), column="XPOS") == [each for each in words if each]


@pytest.mark.parametrize("format", FILES)
def test_tags_written_back_are_read_again(write, format):
    document = Document.read(write(FILES[format]), None, "upos", "utf-8", needs_tags=True)
    retagged = [[(word, tag.lower()) for word, tag in sentence] for sentence in SENTENCES]
    assert read_corpus(write(document.with_tags(retagged))) == retagged


def test_only_the_tag_column_of_conllu_changes(write):
    content = "\ufeff" + CONLLU.replace("\n", "\r\n", 3)
    document = Document.read(write(content.replace("\tNOUN\t", "\t_\t")), None, "upos", "utf-8")
    assert document.with_tags(SENTENCES) == content


def test_columns_between_spaces(write):
    path = write("# a title\n# SYM\nthe  DET\n\ndog NOUN\nran VERB\n")
    assert read_corpus(path) == [[("#", "SYM"), ("the", "DET")], [("dog", "NOUN"), ("ran", "VERB")]]


def test_plain_text(write):
    path = write("# 1 and/or «two»...\n\n  x\u2028y \n")
    assert read_text(path) == [["#", "1", "and/or", "«two»..."], ["x", "y"]]
    assert read_text(path, split_punctuation=True)[0] == [
        "#",
        "1",
        "and/or",
        "«",
        "two",
        "»",
        "...",
    ]
    assert read_text(write("a\nb\n\nc\nd\n")) == [["a", "b"], ["c", "d"]]
    assert read_text(write("")) == []
    with pytest.raises(InputError, match="give the format"):
        read_text(write("a b\nc d\n\ne f\ng h\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONLLU.replace("\tSpaceAfter=No", ""), "line 5: expected 10 fields"),
        (CONLLU.replace("2.1", "2,1"), "line 4: expected an id"),
        ("1\ta\t_\t_\tx\t_\t_\t_\t_\t_\n", "no word has any UPOS tag"),
        (CONLLU.replace("\n\n# a sentence with no words\n\n", ""), "line 8: the id goes back"),
        ("a\tX\nb\tX\tY\nc\tX\n", "line 2: expected a word and a tag, not 3"),
        ('a,X\nb,X\n"c,X\n', "line 3"),
        ("tag,word\nX,a\n", "line 1: the words must come before"),
        ("just some plain words\n", "line 1: found no tags"),
        ("\n\n", "no sentences"),
    ],
)
def test_a_malformed_line_is_named(write, content, message):
    with pytest.raises(InputError, match=f"corpus.txt: .*{message}"):
        read_corpus(write(content))


def test_swapped_columns_are_noticed(write):
    path = write("".join(f"NOUN\tword{i}\n" for i in range(9)))
    with pytest.raises(InputError, match="words must come before their tags"):
        read_corpus(path)
    assert len(read_corpus(path, "columns")[0]) == 9


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(write, encoding):
    path = write("café/NOUN", encoding)
    with pytest.raises(InputError, match="give its encoding"):
        read_corpus(path)
    assert read_corpus(path, encoding=encoding) == [[("café", "NOUN")]]


def test_tags_are_composed_and_words_are_kept(write):
    assert read_corpus(write("e\u0301/De\u0301t")) == [[("e\u0301", "D\u00e9t")]]


def test_an_nltk_reader(write, monkeypatch):
    folder = str(write("*/-NONE- go/VB\n").parent)
    monkeypatch.setattr(nltk.data, "path", [folder])
    reader = TaggedCorpusReader(folder, ["corpus.txt"])
    assert read_corpus(reader) == [[("go", "VB")]]
    assert read_text(reader) == [["go"]]


def test_a_corpus_name_is_found_in_a_new_process():
    # Until something touches it, nltk.corpus is a lazy stand-in for the module.
    script = (
        "import nltk; from elinfer.tagging import read_corpus; "
        "nltk.data.path.clear(); read_corpus('nltk:brown')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "python -m nltk.downloader brown" in result.stderr


def test_a_missing_treebank_gives_the_download_command(monkeypatch, tmp_path):
    missing = nltk.corpus.LazyCorpusLoader("treebank/combined", TaggedCorpusReader, ".*")
    monkeypatch.setattr(nltk.corpus, "treebank", missing)
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    for source in ("nltk:treebank", missing):
        with pytest.raises(InputError, match=r"python -m nltk\.downloader treebank$"):
            read_corpus(source)
    with pytest.raises(InputError, match="no corpus 're'"):
        read_corpus("nltk:re")


@pytest.mark.parametrize("name", ["conllu", "word/tag", "columns"])
def test_joined_files_may_each_have_a_byte_order_mark(tmp_path, name):
    path, content = tmp_path / "joined", ("\ufeff" + FILES[name] + "\n\n") * 2
    path.write_bytes(content.encode())
    assert read_corpus(path) == SENTENCES * 2
    written = Document.read(path, None, "upos", "utf-8").with_tags(SENTENCES * 2)
    assert written.count("\ufeff") == 2


def test_direction_marks_make_no_new_tags(tmp_path):
    path = tmp_path / "arabic"
    path.write_text("كتب/VERB\u200f الولد/\u2066NOUN\u2069\n", encoding="utf-8")
    assert read_corpus(path) == [[("كتب", "VERB"), ("الولد", "NOUN")]]


def test_conllu_that_lost_its_tabs_is_not_plain_text(tmp_path):
    path = tmp_path / "pasted"
    path.write_text("1 we _ PRON _ _ _ _ _ _\n2 sing _ VERB _ _ _ _ _ _\n")
    with pytest.raises(InputError, match="line 1: expected 10 fields between tabs"):
        read_text(path)
    path.write_text("1 we sing in the morning and in the night\n")
    assert len(read_text(path)[0]) == 10


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("title", ["Field notes|\n|\n", "sep=|\n"])
def test_a_title_above_the_header_is_no_word(tmp_path, separator, title):
    path = tmp_path / "sheet.csv"
    path.write_text(f"{title}Word|Tag\nwe|PRON\nsing|VERB\n!|PUNCT\n".replace("|", separator))
    assert read_corpus(path) == [[("we", "PRON"), ("sing", "VERB"), ("!", "PUNCT")]]

import itertools
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from elinfer import ElinferWarning, InputError, TooLargeError
from elinfer.cli import main
from elinfer.text import LanguageModel, Text, compare, complexity, read, shorten

FILES = {
    "plain/library.txt": """The library is open to all. You can get a card at the desk. The card
        is free. You can take ten books home for three weeks. If you bring a book back late,
        you have to pay a fee. If you lose a book, tell us. We will help you to find a new one.""",
    "plain/water.txt": """We need to work on the pipes in your street. The work will start on
        Monday and take two days. We will turn the water off in the morning. It will be back
        on at night. Fill a pan with water before we start. Call us if you need help.""",
    "notice.html": """<html><script>track("visit")</script><nav>Home | Contact</nav>
        <p>The water will be off on Monday. The interruption is necessitated by the
        deterioration of the pipes in your street. We will replace the pipes in two days.
        <p>Residents are advised to accumulate a sufficient quantity of water in advance.
        Discoloration of the supply may persist following reconnection. If the water is brown,
        let it run. Compensation is conditional on the submission of a written application.
        Call us if you have no water at night.</html>""",
    "revised.txt": """The water will be off on Monday. The pipes in your street are old. We will
        replace the pipes in two days. Fill a pan before the work. If the water is brown, let
        it run. You can ask us to pay you back. Call us if you have no water at night.""",
}
SESSION = """
$ elinfer text complexity notice.html --reference plain --hardest 2
Complexity of notice.html
  sentences             8
  words                 75
  not in the reference  41.3%
  bits per word         17.72
  95% interval          9.96 to 25.47

Note: The reference has only 106 words, so it lacks easy ones too.
Note: With fewer than 10 sentences, the interval is rough.

Hardest sentences
  no. 5, +120 bits (discoloration, reconnection, following)
    Discoloration of the supply may persist following reconnection.
  no. 4, +105 bits (accumulate, sufficient, quantity)
    Residents are advised to accumulate a sufficient quantity of water in advance.
$ elinfer text compare notice.html revised.txt --reference plain
Complexity of notice.html minus revised.txt
  difference    9.58 bits per word
  95% interval  1.62 to 17.53
  p-value       0.0249
  verdict       notice.html is harder

             sentences  words  bits per word
notice.html          8     75          17.72
revised.txt          7     53           8.14

Note: The reference has only 106 words, so it lacks easy ones too.
Note: With fewer than 10 sentences, the interval is rough.
$ elinfer text shorten notice.html --reference plain --share 50%
The water will be off on Monday. The interruption is necessitated by the deterioration of the pipes in your street.

If the water is brown, let it run. Call us if you have no water at night.
elinfer: note: The reference has only 106 words, so it lacks easy ones too.
$ elinfer text shorten revised.txt --reference plain --share 75% -o leaflet.txt
Shortening of revised.txt
  sentences kept  5 of 7
  words kept      70%
  bits per word   8.14 before, 7.28 after

Note: The reference has only 106 words, so it lacks easy ones too.
"""  # noqa: E501
COMMANDS = re.findall(r"^\$ elinfer (.*)\n((?:(?!\$ ).*\n)*)", SESSION, re.MULTILINE)
FRENCH = (
    "Nous devons couper l'eau lundi matin dans votre rue. Les travaux dureront deux jours. "
    "Remplissez une casserole avant notre arrivée, et appelez-nous si vous avez besoin d'aide."
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plain").mkdir()
    for name, content in FILES.items():
        Path(name).write_text(content)


@pytest.fixture
def model():
    return LanguageModel("plain")


def sentences(text):
    return [each.text for each in text.sentences]


@pytest.mark.parametrize(("command", "shown"), COMMANDS, ids=[each[0][:15] for each in COMMANDS])
def test_what_the_commands_print(command, shown, capsys):
    assert main(shlex.split(command)) == 0
    assert "".join(capsys.readouterr()).split() == shown.split()


def test_sentences_end_at_marks_and_blank_lines_only():
    text = Text("Rules\r\n \r\n1. Ask Mr. Lee\r\nfirst. “Is it free?” It is.\u00a0Go. 42.\n\n* * *")
    expected = ["Rules", "1. Ask Mr. Lee first.", "“Is it free?”", "It is.", "Go. 42."]
    assert sentences(text) == expected
    assert text.extract([0, 2, 4]) == "Rules\n\n“Is it free?” Go. 42."


def test_words_do_not_depend_on_typography():
    typed, typeset = Text("don't fill the café"), Text("DON’T ﬁll t\u00adhe cafe\u0301")
    assert typed.sentences[0].words == typeset.sentences[0].words
    assert len(Text("पानी बंद है").sentences[0].words) == 3


@pytest.mark.parametrize("name", ["page.HTML", "page.txt"])
def test_a_page_gives_only_what_it_shows(name):
    Path(name).write_text(
        '<!DOCTYPE html><meta charset="latin-1"><title>no</title><style>p {no: no}</style>'
        '<script>if (a < b) write("<p>no</p>")</script><nav>no</nav><h1 title="no">Caf&eacute;</h1>'
        "<p>Th<b>é</b> is<!-- no --> hot<span hidden>no</span>.<p>Come\n\nin<br>now"
        '<div style="DISPLAY: none"><p>no</div><ul><li>One<li>Two</ul></body></html><p>Last',
        encoding="utf-8",
    )
    assert sentences(read(name)) == ["Café", "Thé is hot.", "Come in now", "One", "Two", "Last"]


def test_a_page_with_a_main_part_gives_that():
    deep = "<div>" * 400 + "Deep down." + "</div>" * 400
    Path("a.html").write_text(f"<main hidden>no</main>no<main>{deep}</main>no")
    assert sentences(read("a.html")) == ["Deep down."]


def test_a_page_needs_no_body_tag():
    Path("a.html").write_text("<title>no</title><article>We are open.</article>")
    assert sentences(read("a.html")) == ["We are open."]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(encoding):
    Path("a.txt").write_text("The café\nis shut.\n\nGo home", encoding=encoding, newline="\r\n")
    if encoding != "utf-8-sig":
        with pytest.raises(InputError, match="give its encoding"):
            read("a.txt")
    text = read("a.txt", encoding.removesuffix("-sig"))
    assert sentences(text) == ["The café is shut.", "Go home"]


def test_the_model_is_a_distribution():
    model = LanguageModel(Text("A a a aa. A aa aaa."))
    assert set(model.counts) == {"a", "aa", "aaa"}
    *words, end = 2 ** -model.bits(["a" * length for length in range(200)])
    # Of 9 letters and word ends, and 2 more for the kinds of them, 6 are "a" and 3 are ends.
    spelled = (3 / 11) / (1 - 6 / 11)
    assert end == pytest.approx(2 / 9)
    assert sum(words) / (1 - end) == pytest.approx((7 - 2.25 + 2.25 * spelled) / 7)


def test_the_error_is_that_of_a_ratio_over_sentences(model):
    result = complexity("notice.html", model)
    bits = [model.bits(each.words) for each in result.text.sentences]
    totals, sizes = np.array([[each.sum(), len(each)] for each in bits]).T
    assert result.cross_entropy == pytest.approx(totals.sum() / sizes.sum())
    assert np.ravel(result.fit.params)[0] == pytest.approx(result.cross_entropy)
    error = np.linalg.norm(totals - result.cross_entropy * sizes) / sizes.sum()
    assert np.ravel(result.fit.bse)[0] == pytest.approx(error, rel=0.07)  # Up to n / (n − 1).
    assert result.hardest(99)["excess"].sum() == pytest.approx(0, abs=1e-9)


def test_order_and_copies_of_sentences_add_no_evidence(model):
    once = complexity("notice.html", model)
    twice = complexity(Text(" ".join(2 * sentences(once.text)[::-1])), model)
    assert twice.conf_int() == pytest.approx(once.conf_int())


def test_a_comparison_is_the_difference_either_way_round(model):
    one, other = (
        compare(*x, model) for x in itertools.permutations(["notice.html", "revised.txt"])
    )
    assert np.ravel(one.fit.params)[0] == pytest.approx(one.difference)
    assert one.difference == -other.difference > 0
    assert one.pvalue == pytest.approx(other.pvalue, abs=0.02)
    with pytest.raises(InputError, match="same sentences"):
        compare("notice.html", "notice.html", model)


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 1])
def test_shortening_keeps_the_heaviest_in_order(model, share):
    result = shorten("notice.html", model, share)
    whole = result.original
    assert sentences(Text(result.text)) == [sentences(whole)[i] for i in sorted(result.kept)]
    assert (
        np.delete(result.weights, result.kept).max(initial=0) <= result.weights[result.kept].min()
    )
    longest = max(len(each.words) for each in whole.sentences)
    assert abs(result.share - share) <= longest / whole.n_words
    assert result.after < result.before or share == 1


def test_shortening_keeps_both_subjects_where_the_easiest_sentences_have_one():
    plain = Text("The cat is in. The dog is in. It is the one. It is in the sun. We see it.")
    subjects = ["cat"] * 4 + ["gnu"] * 4
    endings = 2 * ["in", "in the sun", "the one", "in the wheelbarrow"]
    text = Text(" ".join(f"The {a} is {b}." for a, b in zip(subjects, endings, strict=True)))
    hardness = [each.mean() for each in LanguageModel(plain).score(text)]
    assert {subjects[i] for i in np.argsort(hardness)[:3]} == {"cat"}
    short = shorten(text, plain, 0.4).text
    assert "gnu" in short and "cat" in short and "wheelbarrow" not in short


@pytest.mark.parametrize("action", ["complexity", "shorten", "compare revised.txt"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("<html><script>go(); stop();</script> 12", "is empty"),
        ("We will call you.", "only one sentence"),
        ("Call us. Call us.", "one sentence, repeated"),
        (FRENCH, "different languages"),
        ("Воды не будет. Звоните нам.", "different languages"),
    ],
)
def test_texts_that_cannot_be_scored(action, content, message, capsys):
    Path("a.txt").write_text(content, encoding="utf-8")
    assert main(["text", *action.split(), "a.txt", "-r", "plain"]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and "a.txt" in printed.err and not printed.out


def test_a_few_shared_words_do_not_pass_the_language_check():
    english = Text(5 * "She found a lamp for her old desk, and we fixed it up. ")
    with pytest.raises(InputError, match="different languages"):
        complexity(Text(5 * "Il a froid. Elle a faim. Paul a soif. "), english)


def test_the_language_check_can_be_turned_off():
    assert complexity(Text(FRENCH), LanguageModel("plain", check_language=False)).unknown_share == 1


def test_doubtful_references(model):
    with pytest.raises(InputError, match="reference is empty"):
        LanguageModel(Text(" "))
    assert "scores too easy" in complexity("plain/water.txt", model).notes[1]
    Path("plain/more.docx").touch()
    with pytest.warns(ElinferWarning, match="more.docx"):
        assert LanguageModel("plain").counts == model.counts


def test_bad_arguments(model, monkeypatch):
    with pytest.raises(InputError, match=r"Text\(string\)"):
        complexity("We walk. You run.", model)
    with pytest.raises(InputError, match="share must be"):
        shorten("notice.html", model, 50)
    monkeypatch.setattr("elinfer.text.shortening.MOST_SENTENCES", 5)
    with pytest.raises(TooLargeError, match="8 sentences"):
        shorten("notice.html", model)
    monkeypatch.setattr("elinfer.text.reading.MOST_CHARACTERS", 50)
    with pytest.raises(TooLargeError, match="too long"):
        read("notice.html")


def test_json_and_files_hold_the_librarys_answers(model, capsys):
    def run(line):
        assert main(["text", *line.split(), "-r", "plain", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    interval = complexity("notice.html", model).conf_int(0.2)
    assert run("complexity notice.html --alpha 0.2")["conf_int"] == list(interval)
    assert run("compare notice.html revised.txt")["second"]["n_sentences"] == 7
    assert run("shorten notice.html -o short.txt")["text"] == shorten("notice.html", model).text
    assert Path("short.txt").read_text() == shorten("notice.html", model).text + "\n"


@pytest.mark.parametrize("output", ["revised.txt", "plain/water.txt", "notice.html"])
def test_shortening_writes_over_no_input_and_no_page(output):
    before = Path(output).read_text()
    assert main(["text", "shorten", "revised.txt", "-r", "plain", "-o", output]) == 2
    assert Path(output).read_text() == before


@pytest.mark.parametrize(
    "expected",
    [
        ["The U.S. Senate pays approx. ten dollars.", "It meets at 5 p.m. on Jan. 3.", "Come."],
        ["“Why?” he asked.", "See No. 4 on p. 12 for more.", "We shut.", "20 people left."],
        ["we shut.", "you may go."],
        ["It is off.[1][2]", "He said “go.”³", "Call us."],
        ["पानी बंद है।", "हमें फोन करें।"],
        ["هل الماء مقطوع؟", "اتصل بنا."],
    ],
)
def test_no_sentence_is_cut_into_fragments_or_run_into_the_next(expected):
    assert sentences(Text(" ".join(expected))) == expected


def test_lists_and_headings_keep_their_lines(model, capsys):
    lines = ["# Your visit", "Bring these:", "- a card", "• the form", "1. Pay", "2. Go home"]
    assert sentences(Text("\n".join(lines))) == lines
    assert sentences(Text("We shut\n- for good.")) == ["We shut - for good."]
    content = "Your water\nIt will be off. Call us.\nYour bill\nYou have to pay.\n"
    Path("a.txt").write_text(content)
    assert main(["text", "shorten", "a.txt", "-r", "plain", "--share", "1", "--unwrapped"]) == 0
    assert capsys.readouterr().out == content


def test_figures_and_addresses_are_kept_but_not_counted(model):
    content = "2031\n\nCall us on:\n\n555 0100\n\nWrite to a.b@example.org now.\n\nwww.example.org"
    text = Text(content)
    assert [each.words for each in text.sentences] == [("call", "us", "on"), ("write", "to", "now")]
    assert shorten(text, model, 1).text == content
    assert text.extract([1]) == content.partition("0100\n\n")[2]


def test_a_page_with_roles_folds_and_footnotes():
    Path("a.html").write_text(
        '<p>no<div role="main"><div role="navigation">no</div><dialog>no</dialog>'
        '<div hidden="until-found">It is off.<sup><a href="#n">12</a></sup> Call us.</div></div>'
    )
    assert sentences(read("a.html")) == ["It is off.¹²", "Call us."]
    Path("a.html").write_text("<main></main><script>write('We are open.')</script>")
    with pytest.raises(InputError, match="empty without its scripts"):
        read("a.html")


@pytest.mark.parametrize(
    "expected",
    [
        ["Art. L. 311-2. - Le maire statue (art. R. 12-4, al. 2).", "Il informe le préfet."],
        ["II. – Les articles D. 531-1 et R.* 7 s'appliquent.", "Voir l'art. 5 et l'art. LO 141."],
        ["Article 1er. Le délai prévu au L.\u00a0145-9 court.", "M. Faure en décide."],
        ["Il a agi le 3 janv. 2020.", "Voir Cass. civ. 2e, 1er déc. 2021.", "12 juges siègent."],
        ["We like art.", "I. M. Pei did too.", "Plan B was dropped."],
    ],
)
def test_a_citation_or_a_number_is_no_sentence(expected):
    expected = [" ".join(each.split()) for each in expected]
    assert sentences(Text(" ".join(expected))) == expected


@pytest.mark.parametrize(
    "gap", ["\u200b ", " \u200b", "\u200b", "\u2060 ", "\u200e\ufeff ", " \u200b "]
)
def test_invisible_marks_move_no_end_of_a_sentence(gap):
    text = Text(gap.join(["It was Dr\u200b. Li.", "He said “go.”", "We ran\xad off!", "Why?"]))
    assert [len(each.words) for each in text.sentences] == [4, 3, 3, 1]
    assert len(Text(f"A heading\n{gap}\nThe text").sentences) == 2


@pytest.mark.parametrize("tag", ["wbr hidden", "embed style='display:none'", "source hidden"])
def test_a_hidden_element_without_content_hides_nothing(tag):
    Path("a.html").write_text(f"<p>It is a long<{tag}>ish word. Read on.<p>Then stop.")
    assert sentences(read("a.html")) == ["It is a longish word.", "Read on.", "Then stop."]


def test_abbreviations_are_learnt_from_the_reference(capsys):
    lines = (f"Le dossier {k} va à la préf. Nord avant le jour {k}. On le lit." for k in range(30))
    Path("plain.txt").write_text(" ".join(lines), encoding="utf-8")
    Path("a.txt").write_text("On va à la préf. Sud avant le jour. On lit le dossier.", "utf-8")
    assert complexity("a.txt", "plain.txt").n_sentences == 3
    assert complexity("a.txt", LanguageModel("plain.txt", splitter="reference")).n_sentences == 2
    main(shlex.split("text shorten a.txt -r plain.txt --splitter reference --json"))
    assert len(json.loads(capsys.readouterr().out)["weights"]) == 2
    with pytest.raises(TypeError, match="splitter must be"):
        LanguageModel("plain.txt", splitter="french")

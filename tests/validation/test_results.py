import re

from validation import pages
from validation.known_failures import KNOWN_FAILURES, listing
from validation.output import Output, markdown
from validation.pages import RESULTS

ROOT = RESULTS.parents[1]
PAGES = [x for x in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")) if "_build" not in x.parts]


def shown_files():
    return {
        (page.parent / target).resolve()
        for page in PAGES
        for target in re.findall(r"!\[[^]]*\]\((?!https?:)([^\s)]+)", page.read_text("utf-8"))
    }


def test_every_result_is_shown_by_a_page():
    assert set(RESULTS.resolve().iterdir()) - shown_files() == set()


def test_every_file_that_a_page_shows_exists():
    assert [path for path in shown_files() if not path.exists()] == []


def test_every_page_reads_whole_and_each_table_stands_once():
    assert [page for page in PAGES if "{include}" in page.read_text("utf-8")] == []
    names = [found[1] for _, found in pages.tables(RESULTS.parent)]
    assert len(names) == len(set(names)) > 100


def test_a_run_rewrites_its_table_in_its_page(tmp_path, monkeypatch):
    (results := tmp_path / "results").mkdir()
    monkeypatch.setattr(pages, "RESULTS", results)
    text = "Before\n\n<!--table:demo-a-->\n\n{}\n<!--end-->\n\nAfter\n"
    (page := tmp_path / "page.md").write_text(text.format("old\n"))
    for label in "ab":
        Output("demo", results, quick=False).table(label, [{"n": 1}])
    assert page.read_text() == text.format(markdown([{"n": 1}]))
    assert [path.name for path in results.iterdir()] == ["demo-b.md"]


def test_the_manual_lists_the_known_failures():
    """``python -m validation.known_failures`` rewrites the list."""
    shown = {found[1]: found[2] for _, found in pages.tables(RESULTS.parent)}
    assert shown["known-failures"] == markdown(listing())


def test_known_failures_name_studies_that_exist():
    names = {name for failure in KNOWN_FAILURES for name in failure.figures}
    assert names <= {path.stem for path in (ROOT / "validation" / "studies").iterdir()}

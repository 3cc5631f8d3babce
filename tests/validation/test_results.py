import re

from validation.known_failures import KNOWN_FAILURES, listing
from validation.output import markdown
from validation.suite import RESULTS

ROOT = RESULTS.parents[1]


def shown_files():
    """Return the files that the pages include, or show as images."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    return {
        (page.parent / target).resolve()
        for page in pages
        if "_build" not in page.parts
        for target in re.findall(
            r"(?:\{include\} |!\[[^]]*\]\()(?!https?:)([^\s)]+)", page.read_text(encoding="utf-8")
        )
    }


def test_every_result_is_shown_by_a_page():
    assert set(RESULTS.resolve().iterdir()) - shown_files() == set()


def test_every_file_that_a_page_shows_exists():
    assert [path for path in shown_files() if not path.exists()] == []


def test_the_manual_lists_the_known_failures():
    """``python -m validation.known_failures`` rewrites the list."""
    assert (RESULTS / "known-failures.md").read_text(encoding="utf-8") == markdown(listing())


def test_known_failures_name_studies_that_exist():
    names = {name for failure in KNOWN_FAILURES for name in failure.figures}
    assert names <= {path.stem for path in (ROOT / "validation" / "studies").iterdir()}

import pytest

from elinfer.tagging import Tagger, read_corpus
from tests.tagging import toy


@pytest.fixture(scope="session")
def tagger():
    return Tagger().fit(toy.corpus(200))


@pytest.fixture(scope="session")
def writer(tmp_path_factory):
    """A tagger that has seen the toy language as it is written."""
    path = tmp_path_factory.mktemp("treebank") / "train.conllu"
    path.write_text(toy.as_treebank(toy.corpus(300)), encoding="utf-8")
    return Tagger().fit(read_corpus(path))

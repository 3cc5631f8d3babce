import pytest

from elinfer.tagging import Tagger
from tests.tagging import toy


@pytest.fixture(scope="session")
def tagger():
    return Tagger().fit(toy.corpus(200))

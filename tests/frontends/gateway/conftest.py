import pytest

from pacs import Pacs


@pytest.fixture
def pacs():
    pacs = Pacs()
    yield pacs
    pacs.stop()

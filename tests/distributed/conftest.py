import pytest

pytest.importorskip("distributed")

from tests.support import rig
from tests.support.dask_cluster import emulated_cards, local_client
from tests.support.requirements import require


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.fixture
def cards(client):
    require(rig.missing_tool())
    with emulated_cards(client):
        yield

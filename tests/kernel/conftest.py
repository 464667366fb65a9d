import pytest

from support.twins import Net


@pytest.fixture
def net(testbed):
    return Net(testbed)

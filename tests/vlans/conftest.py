import pytest

from support.cli import api_socket, cli, router
from support.configured import box
from support.families import FAMILIES

__all__ = ["api_socket", "box", "cli", "router"]


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def ip(request):
    return request.param

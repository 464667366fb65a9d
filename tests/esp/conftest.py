import pytest

from support.cli import api_socket, cli, router
from support.esp import Site

__all__ = ["api_socket", "cli", "router"]


@pytest.fixture
def site():
    with Site() as made:
        yield made

import pytest

from routelet._cli import audit as _audit
from support.cli import api_socket, cli, router

__all__ = ["api_socket", "cli", "router"]


@pytest.fixture
def impatient(monkeypatch):
    """The audit does not pause between its looks."""
    monkeypatch.setattr(_audit, "sleep", lambda _: None)

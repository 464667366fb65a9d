import pytest

pytest.register_assert_rewrite("firewall.office")

from firewall.office import office  # noqa: E402
from support.cli import api_socket, cli, router  # noqa: E402
from support.configured import box  # noqa: E402

__all__ = ["api_socket", "box", "cli", "office", "router"]

from support.cli import api_socket, cli, router
from support.configured import box

__all__ = ["api_socket", "box", "cli", "router"]

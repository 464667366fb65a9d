from support.cli import api_socket, cli, router

__all__ = ["api_socket", "cli", "router"]

"""A TCP transfer between two namespaces."""

import socket
from concurrent.futures import ThreadPoolExecutor

from routelet._testbed.namespace import Namespace
from routelet._testbed.process import TestbedError


def transfer(client: Namespace, server: Namespace, address: str, data: bytes, timeout: float = 20) -> bytes:
    """Sends `data` from `client` to `address`, which is `server`'s, and gives what arrived."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with server.socket(family) as listener, client.socket(family) as sender, ThreadPoolExecutor() as pool:
            listener.settimeout(timeout)
            sender.settimeout(timeout)
            listener.bind((address, 0))
            listener.listen()
            sender.connect(listener.getsockname())
            received = pool.submit(_receive, listener, timeout)
            sender.sendall(data)
            sender.shutdown(socket.SHUT_WR)
            return received.result()
    except OSError as error:
        raise TestbedError(f"TCP from {client.label} to {address} failed: {error}") from None


def _receive(listener: socket.socket, timeout: float) -> bytes:
    with listener.accept()[0] as connection, connection.makefile("rb") as stream:
        connection.settimeout(timeout)
        return stream.read()

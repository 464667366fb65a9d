"""A TCP transfer between two namespaces."""

import socket
from concurrent.futures import ThreadPoolExecutor

from routelet._testbed.namespace import Namespace
from routelet._testbed.process import TestbedError


def transfer(client: Namespace, server: Namespace, address: str, data: bytes, timeout: float = 20) -> bytes:
    """Sends `data` from `client` to `address`, which is `server`'s, and gives what arrived."""
    return deliver(client, server, (address, 0), data, timeout=timeout)[1]


def deliver(
    client: Namespace,
    server: Namespace,
    listen: tuple[str, int],
    data: bytes,
    *,
    dial: tuple[str, int] | None = None,
    timeout: float = 20,
) -> tuple[str, bytes]:
    """The same through NAT, where the client may `dial` another address. Also gives the source seen."""
    address = (dial or listen)[0]
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with server.socket(family) as listener, client.socket(family) as sender, ThreadPoolExecutor() as pool:
            listener.settimeout(timeout)
            sender.settimeout(timeout)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(listen)
            listener.listen()
            sender.connect(dial or listener.getsockname())
            received = pool.submit(_receive, listener, timeout)
            sender.sendall(data)
            sender.shutdown(socket.SHUT_WR)
            return received.result()
    except OSError as error:
        raise TestbedError(f"TCP from {client.label} to {address} failed: {error}") from None


def _receive(listener: socket.socket, timeout: float) -> tuple[str, bytes]:
    connection, source = listener.accept()
    with connection, connection.makefile("rb") as stream:
        connection.settimeout(timeout)
        return source[0], stream.read()

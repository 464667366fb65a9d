"""Opens what the settings name: sockets, and TLS's files."""

import os
import socket
import ssl
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from routelet import _netns
from routelet._daemon.api_socket import listening
from routelet.model import MachineError, OpenFlow, RouterError
from routelet.model._openflow_channel import TLS_FILES, Endpoint


def cause(error: Exception) -> str:
    """In words for the operator."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({(error.reason or 'unreadable').lower().replace('_', ' ')})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or ("it did not answer" if isinstance(error, TimeoutError) else "it hung up")


def place(endpoint: Endpoint) -> str | tuple[str, int]:
    """As the socket library takes it."""
    return (str(endpoint.host), endpoint.port) if endpoint.host else endpoint.path


def open_socket(endpoint: Endpoint, netns: str | None) -> socket.socket:
    if not endpoint.host:
        return socket.socket(socket.AF_UNIX)
    try:
        with _netns.entered(netns):
            family = socket.AF_INET if endpoint.host.version == 4 else socket.AF_INET6
            # Only with `proto` does asyncio turn off Nagle's delay.
            return socket.socket(family, proto=socket.IPPROTO_TCP)
    except FileNotFoundError:
        raise OSError(f"there is no namespace {netns}") from None


def _key(address: str, netns: str | None) -> object:
    endpoint = Endpoint.parse(address)
    return place(endpoint), endpoint.host and netns


class Listener:
    """`withdraw` frees its address at once. Whoever accepts on `socket` closes that afterwards."""

    def __init__(self, address: str, netns: str | None, group: str | None) -> None:
        endpoint = Endpoint.parse(address)
        self._key = _key(address, netns)
        try:
            with ExitStack() as made:
                if endpoint.host:
                    bound = made.enter_context(open_socket(endpoint, netns))
                    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    bound.bind(place(endpoint))
                    bound.listen()
                else:
                    bound = made.enter_context(listening(endpoint.path, group, "OpenFlow", "name another"))
                self.socket = bound.dup()
                self._made = made.pop_all()
        except RouterError as error:
            raise type(error)(error.message, "listen") from None
        except OSError as error:
            raise MachineError(f"cannot listen at {address}: {cause(error)}", "listen") from None
        self.socket.setblocking(False)

    def serves(self, address: str, netns: str | None) -> bool:
        return self._key == _key(address, netns)

    def withdraw(self) -> None:
        with self._made, suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Tls(NamedTuple):
    """Either way, the other end must show a certificate that `ca_cert` has signed, under any name."""

    client: ssl.SSLContext
    server: ssl.SSLContext

    @classmethod
    def load(cls, settings: OpenFlow) -> "Tls":
        for key in TLS_FILES:
            with _reading(key, path := getattr(settings, key)):
                if not stat.S_ISREG(Path(path).stat().st_mode):  # a pipe would hold the router up
                    raise OSError("it is not a regular file")
        contexts = cls(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        for context in contexts:
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            with _reading("ca_cert", settings.ca_cert):
                context.load_verify_locations(settings.ca_cert)
            with _reading("private_key", f"{settings.private_key} with {settings.certificate}"):
                context.load_cert_chain(str(settings.certificate), settings.private_key, _no_password)
        return contexts


def _no_password() -> NoReturn:
    raise OSError("the key is encrypted")


@contextmanager
def _reading(key: str, what: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = cause(error)
        if isinstance(error, ssl.SSLError):
            why = (
                "they are not a pair"
                if error.reason == "KEY_VALUES_MISMATCH"
                else "that is not the PEM it needs"
            )
        raise MachineError(f"cannot use {what}: {why}", key) from None

"""The running kernel's table as a contender, in a namespace that has nothing else and sends nothing."""

import errno
import os
import re
import socket
import struct
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from routelet import _netns
from routelet._cli.bench.lookup.bpf import Prober
from routelet._cli.bench.lookup.results import Shape
from routelet._cli.bench.lookup.workloads import KEY_SIZE
from routelet._protocol.batch import RECORD

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_GATEWAYS = {4: bytes([169, 254, 0]), 6: b"\xfe\x80" + bytes(13)}  # all but the last byte, the next hop's
_DEVICE = 1000  # the interface index of the veth that they are on

_NEWLINK, _NEWROUTE, _DELROUTE, _NEWRULE = 16, 24, 25, 32
_REQUEST, _CREATE = 0x1, 0x400
_IFLA_LINKINFO, _IFLA_INFO_KIND, _IFF_UP = 18, 1, 1
_DST, _OIF, _GATEWAY, _PRIORITY = 1, 4, 5, 6
_MAIN, _LOCAL, _STATIC, _UNICAST, _BLACKHOLE, _ONLINK = 254, 255, 4, 1, 6, 4
_HEADER = struct.Struct("=IHH8x")
_ROUTE = struct.Struct("=BB2x4BI")  # a rule's header too: family, length, table, protocol, scope, type, flags
_BATCH = 64  # messages, whose refusals would all fit in the socket's buffer


def _attribute(kind: int, value: bytes) -> bytes:
    """The value is a whole number of words."""
    return struct.pack("=HH", 4 + len(value), kind) + value


def _message(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | _CREATE * (kind != _DELROUTE)) + body


class LinuxTable:
    """Messages are packed here, since pyroute2 would take far longer over them than the kernel does."""

    def __init__(self, version: int) -> None:
        self._version, self._size = version, KEY_SIZE[version]
        self._prober: Prober | None = None
        self._rules = 0
        with ExitStack() as stack:
            try:
                self._namespace = stack.enter_context(_netns.create())
            except PermissionError:
                raise OSError(errno.EPERM, "it needs root, for a network namespace and BPF") from None
            with _netns.inside(self._namespace):
                self._socket = stack.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
                Path(f"/proc/sys/net/ipv{version}/conf/all/forwarding").write_text("1")
            # Its peer stays down, so it has no carrier, which routes through it do not mind.
            link = struct.pack("=4xiII", _DEVICE, _IFF_UP, _IFF_UP)
            self._send(
                [_message(_NEWLINK, link + _attribute(_IFLA_LINKINFO, _attribute(_IFLA_INFO_KIND, b"veth")))]
            )
            # Until there has been a local table, IPv4 takes every gateway for a broadcast address.
            route = _ROUTE.pack(socket.AF_INET, 0, _LOCAL, _STATIC, 0, _BLACKHOLE, 0)
            self._send([_message(_NEWROUTE, route), _message(_DELROUTE, route)])
            Prober(memoryview(bytes(self._size)), self._size, _DEVICE).close()
            self._stack = stack.pop_all()

    def _send(self, messages: Iterable[bytes]) -> int:
        """The kernel does the work inside send(), and answers only what it refuses."""
        listed, ns = [*messages], 0
        for at in range(0, len(listed), _BATCH):
            batch = b"".join(listed[at : at + _BATCH])
            start = time.thread_time_ns()
            self._socket.send(batch)
            ns += time.thread_time_ns() - start
            try:
                code = -struct.unpack_from("=i", self._socket.recv(4096, socket.MSG_DONTWAIT), _HEADER.size)[
                    0
                ]
            except BlockingIOError:
                continue
            raise OSError(code, f"the kernel refuses a link, route or rule: {os.strerror(code)}")
        return ns

    def insert(self, records: bytes, /) -> int:
        family, size = _FAMILIES[self._version], self._size
        flags = _ONLINK * (self._version == 4)
        device = _attribute(_OIF, struct.pack("=I", _DEVICE))
        paths = [device + _attribute(_GATEWAY, _GATEWAYS[self._version] + bytes([hop])) for hop in range(256)]
        heads = [_ROUTE.pack(family, length, _MAIN, _STATIC, 0, _UNICAST, flags) for length in range(129)]
        return self._send(
            _message(_NEWROUTE, heads[length] + _attribute(_DST, address[:size]) + paths[hop])
            for address, _, length, hop in RECORD.iter_unpack(records)
        )

    def set_rules(self, records: bytes, /) -> None:
        """The list may only grow. The rules that it has are left as they are."""
        rules = [*enumerate(RECORD.iter_unpack(records), 1)]
        self._send(
            _message(
                _NEWRULE,
                _ROUTE.pack(_FAMILIES[self._version], length, 0, 0, 0, _BLACKHOLE, 0)
                + _attribute(_DST, address[: self._size])
                + _attribute(_PRIORITY, struct.pack("=I", priority)),
            )
            for priority, (address, _, length, _) in rules[self._rules :]
        )
        self._rules = len(rules)

    def select(self, variant: int, /) -> None:
        """It has only one."""

    def _prober_for(self, keys: memoryview) -> Prober:
        if self._prober is None or self._prober.keys is not keys:
            self._drop_prober()
            self._prober = Prober(keys, self._size, _DEVICE)
        return self._prober

    def _drop_prober(self) -> None:
        if self._prober:
            self._prober.close()
        self._prober = None

    def time(self, keys: memoryview, first: int, count: int, batch: int, /) -> int:
        with _netns.inside(self._namespace):
            return self._prober_for(keys).time(first, count)

    def answer(self, keys: memoryview, batch: int, /) -> bytes:
        with _netns.inside(self._namespace):
            return self._prober_for(keys).answer()

    def measure(self) -> Shape:
        """Linux has such statistics only for IPv4."""
        if self._version != 4:
            return None
        with _netns.inside(self._namespace):
            text = Path("/proc/thread-self/net/fib_triestat").read_text().partition("Main:")[2]
        nodes, mean, greatest, kibibytes = (
            re.findall(rf"{label}:\s*([\d.]+)", text)[0]
            for label in ("Internal nodes", "Aver depth", "Max depth", "Total size")
        )
        return int(nodes), float(mean), int(greatest), int(kibibytes) << 10

    def close(self) -> None:
        self._drop_prober()
        self._stack.close()

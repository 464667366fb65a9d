"""A controller that a test works by hand, and Open vSwitch's and os-ken's programs."""

import itertools
import socket
import struct
import tempfile
from collections import namedtuple
from pathlib import Path

from routelet._testbed import Process
from routelet._testbed.process import run

PROGRAMS = Path(__file__).parents[2] / "build/controllers/bin"  # Faucet and os-ken, which ./dev installs
PATIENCE = 60  # seconds

(
    HELLO, ERROR, ECHO_REQUEST, ECHO_REPLY, EXPERIMENTER, FEATURES, FEATURES_REPLY, GET_CONFIG, CONFIG_REPLY,
    SET_CONFIG, PACKET_IN, FLOW_REMOVED, PORT_STATUS, PACKET_OUT, FLOW_MOD, GROUP_MOD, PORT_MOD, TABLE_MOD,
    MULTIPART, MULTIPART_REPLY, BARRIER, BARRIER_REPLY, QUEUES, QUEUES_REPLY, ROLE, ROLE_REPLY, GET_ASYNC,
    ASYNC_REPLY, SET_ASYNC, METER_MOD,
) = range(30)  # fmt: skip
ANY = NO_BUFFER = 0xFFFF_FFFF
CONTROLLER, TABLE = 0xFFFF_FFFD, 0xFFFF_FFF9
EQUAL, MASTER, SLAVE = 1, 2, 3


def pack(layout, *values):
    return struct.pack(f"!{layout}", *values)


def message(type, body=b"", xid=0, version=4):
    return pack("BBHI", version, type, 8 + len(body), xid) + body


def tlv(type, value=bytes(4)):
    return pack("HH", type, 4 + len(value)) + value + bytes(-(4 + len(value)) % 8)


def oxm(number, value, mask=b"", kind=0x8000):
    return pack("HBB", kind, number << 1 | bool(mask), len(value + mask)) + value + mask


def match(*fields):
    return tlv(1, b"".join(fields))


def output(port):
    return tlv(0, pack("IH6x", port, 0xFFFF))


def set_field(field):
    return tlv(25, field + bytes(-(4 + len(field)) % 8))


def apply(*actions):
    return tlv(4, bytes(4) + b"".join(actions))


def flow_mod(*rest, command=0, table=0, priority=1, cookie=0, hard=0, flags=0, buffer=NO_BUFFER):
    """`rest` is the match and the instructions."""
    start = pack("Q8xBB2xHHIIIH2x", cookie, table, command, hard, priority, buffer, ANY, ANY, flags)
    return message(FLOW_MOD, start + b"".join(rest))


def numbered_flow(number, *instructions, **fields):
    return flow_mod(match(oxm(3, number.to_bytes(6))), *instructions, **fields)


def packet_out(frame, *actions, in_port=CONTROLLER, buffer=NO_BUFFER):
    actions = b"".join(actions)
    return message(PACKET_OUT, pack("IIH6x", buffer, in_port, len(actions)) + actions + frame)


def multipart(kind, body=b"", flags=0, xid=0):
    return message(MULTIPART, pack("HH4x", kind, flags) + body, xid)


def role(role, generation=0):
    return message(ROLE, pack("I4xQ", role, generation))


ALL_FLOWS = multipart(1, pack("B3xII20x", 0xFF, ANY, ANY) + match())
MISS_TO_CONTROLLER = flow_mod(match(), apply(output(CONTROLLER)), priority=0)


class Message(namedtuple("Message", "type xid body raw")):
    def __str__(self):
        """As Open vSwitch reads it."""
        return describe(self.raw)


def describe(stream):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(stream)
        return run("ovs-ofctl", "ofp-parse", file.name).stdout


class Connection:
    """It answers echo requests while it is reading."""

    def __init__(self, connected, hello=message(HELLO)):  # noqa: B008
        self.socket, self._file = connected, connected.makefile("rb")
        self._xids = itertools.count(1 << 16)
        connected.settimeout(PATIENCE)
        assert self.read().type == HELLO
        self.send(hello)

    def send(self, *messages):
        self.socket.sendall(b"".join(messages))

    def read(self):
        """The next message, or None once the switch has hung up."""
        try:
            header = self._file.read(8)
        except ConnectionResetError:
            return None
        if len(header) < 8:
            return None
        _, type, length, xid = struct.unpack("!BBHI", header)
        return Message(type, xid, body := self._file.read(length - 8), header + body)

    def __iter__(self):
        for each in iter(self.read, None):
            if each.type == ECHO_REQUEST:
                self.send(message(ECHO_REPLY, each.body, each.xid))
            else:
                yield each

    def next(self, type):
        return next(each for each in self if each.type == type)

    def ask(self, *messages):
        """Sends them and a barrier, and gives all that comes before its reply."""
        self.send(*messages, message(BARRIER, xid=(xid := next(self._xids))))
        replies = []
        for each in self:
            if (each.type, each.xid) == (BARRIER_REPLY, xid):
                return replies
            replies.append(each)
        raise AssertionError(f"the switch hung up after {replies}")

    def close(self):
        self._file.close()
        self.socket.close()


class Site:
    """A folder whose path is short enough for sockets, and all that a test opens or starts there."""

    def __init__(self, stack):
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="of-")))
        self.address = f"unix:{self.folder}/switch"  # for the switch to listen at
        self._names = itertools.count()

    def _kept(self, thing):
        self._stack.callback(thing.close)
        return thing

    def call(self, **options):
        connected = self._kept(socket.socket(socket.AF_UNIX))
        connected.connect(self.address.removeprefix("unix:"))
        return self._kept(Connection(connected, **options))

    def controller(self):
        """The address of a new one, and a function that takes the switch's next connection to it."""
        listener = self._kept(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(PATIENCE)
        return f"tcp:127.0.0.1:{listener.getsockname()[1]}", lambda: self._kept(
            Connection(listener.accept()[0])
        )

    def spawn(self, *words):
        process = Process(
            ["env", f"OVS_RUNDIR={self.folder}", *words], self.folder / f"{next(self._names)}.log"
        )
        self._stack.callback(process.stop)
        return process

    def ofctl(self, command, *words, address=None, check=True, stdin=""):
        """Its output's lines, without their indents."""
        options = "--protocols=OpenFlow13", *command.split()
        done = run("ovs-ofctl", *options, address or self.address, *words, check=check, stdin=stdin)
        return [line.strip() for line in (done.stdout + done.stderr).splitlines()]

    def certify(self, name, authority=None):
        """Makes a key and a certificate, which `authority` signs, and gives the settings that name them."""
        key, certificate = self.folder / f"{name}.key", self.folder / f"{name}.pem"
        signer = ["-CA", authority["certificate"], "-CAkey", authority["private_key"]] if authority else []
        run(
            *(
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:prime256v1",
                "-noenc",
            ),
            *("-subj", f"/CN={name}", "-keyout", key, "-out", certificate, *signer),
        )
        ca_cert = authority["certificate"] if authority else str(certificate)
        return {"certificate": str(certificate), "private_key": str(key), "ca_cert": ca_cert}


def tls_options(files):
    """For Open vSwitch's programs."""
    return [f"--{key.replace('_', '-')}={path}" for key, path in files.items()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    return f" 0100007F:{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()

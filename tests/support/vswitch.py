"""Open vSwitch with its dummy datapath, which needs no privilege and has no device."""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from routelet._testbed import wait_until

_LAST = bytes(6 * [2]) + bytes(6) + b"\x88\xb6" + bytes(46)  # a frame that follows each batch
_MARKER_PORT = 99
_PCAP_HEADER = 24


def _size(record_header):
    return int.from_bytes(record_header[8:12], "little")


class DummySwitch(ExitStack):
    def __init__(self, ports):
        super().__init__()
        self._ports = ports

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for the sockets
            self._env = os.environ | {f"OVS_{each}DIR": str(self._folder) for each in ("RUN", "LOG", "DB")}
            self._run("ovsdb-tool create conf.db")
            self._start(stack, "ovsdb-server conf.db --remote=punix:db.sock")
            self._run("ovs-vsctl --retry --timeout=60 --no-wait init")
            dummy = "--enable-dummy --disable-system --disable-system-route"
            self._start(stack, f"ovs-vswitchd {dummy} --unixctl={self._folder}/ctl")
            commands = [
                "set Open_vSwitch . other_config:vlan-limit=2",
                "add-br br -- set bridge br datapath_type=dummy fail_mode=secure",
            ]
            for n in (*self._ports, _MARKER_PORT):
                settings = f"type=dummy ofport_request={n} options:tx_pcap={self._folder}/{n}"
                commands.append(f"add-port br p{n} -- set interface p{n} {settings}")
            self._run(f"ovs-vsctl --timeout=60 {' -- '.join(commands)}")
            self._control = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._control.connect(f"{self._folder}/ctl")
            self._read = dict.fromkeys((*self._ports, _MARKER_PORT), _PCAP_HEADER)
            self.push(stack.pop_all())
        return self

    def _start(self, stack, command):
        process = subprocess.Popen([*command.split(), "-vconsole:err"], cwd=self._folder, env=self._env)
        stack.callback(process.wait)
        stack.callback(process.kill)

    def _run(self, command, text=None):
        done = subprocess.run(
            command.split(), cwd=self._folder, env=self._env, input=text, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ofctl(self, verb, lines=None):
        text = None if lines is None else "".join(f"{line}\n" for line in lines)
        return self._run(f"ovs-ofctl -O OpenFlow13 {verb} br {'' if lines is None else '-'}", text)

    def _call(self, method, *arguments):
        self._control.sendall(json.dumps({"id": 0, "method": method, "params": arguments}).encode())
        reply = b""
        while not reply.endswith(b"}"):
            reply += self._control.recv(65536) or b"(closed)}"
        assert not json.loads(reply).get("error"), reply

    def load(self, groups, flows):
        self.ofctl("del-flows")
        self.ofctl("del-groups")
        self.ofctl("add-groups", groups)
        self.ofctl("add-flows", [*flows, f"priority=65535,dl_type=0x88b6,actions={_MARKER_PORT}"])
        self._call("revalidator/purge")

    def _new_frames(self, port):
        """The whole ones that its capture has gained."""
        frames = []
        with (self._folder / str(port)).open("rb") as file:
            file.seek(self._read[port])
            while len(head := file.read(16)) == 16 and len(frame := file.read(size := _size(head))) == size:
                frames.append(frame)
                self._read[port] = file.tell()
        return frames

    def _has_caught_up(self):
        found = _LAST in self._new_frames(_MARKER_PORT)
        self._call("version")  # which its one thread answers once it has sent the rest of a batch
        return found

    def fate(self, *frames, port):
        """The frames that leave, by port. A dummy port queues at most 100."""
        for start in range(0, len(frames), 90):
            self._call(
                "netdev-dummy/receive", f"p{port}", *(each.hex() for each in (*frames[start:][:90], _LAST))
            )
            wait_until(self._has_caught_up, "Open vSwitch to take the frames")
        return {n: new for n in self._ports if (new := self._new_frames(n))}

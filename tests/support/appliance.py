"""The appliance's image under QEMU's emulator, in a namespace of the test's own.

The first NIC, for management, is on QEMU's own network: it offers DHCP, and lets only our SSH through.
"""

import fcntl
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import termios
from pathlib import Path

from recipe import qemu
from routelet._testbed import wait_until
from routelet._testbed.process import run

DIST = Path(os.environ.get("ROUTELET_IMAGES", Path(__file__).parents[2] / "dist"))
PATIENCE = 900  # seconds: an emulated machine on a busy host is very slow
_SSH_PORT = 2222  # in the guest's own namespace
# The emulator translates a library again for each address that it is mapped at.
_NO_ASLR = "type=11,value=io.systemd.credential:sysctl.extra=kernel.randomize_va_space=0"
# QEMU 7.2 keeps its translations over a reset, and can take minutes to reuse the memory that they came from.
# So each boot has a QEMU of its own, unless there are TAPs, which would not outlast it.
_COLD_REBOOTS = ("sh", "-c", 'while "$@" -no-reboot; do :; done', "qemu")


class Nic:
    """A NIC of the guest's, whose far end is the TAP `device` in `namespace`."""

    def __init__(self, namespace, device, *addresses, model="virtio"):
        self.namespace, self.device, self.addresses, self.model = namespace, device, addresses, model


class Guest:
    """Boots at once; `wait()` waits for SSH. The testbed ends it.

    `user_data` is a dict, to which our SSH key is added. `seed` has any other files of the NoCloud volume.
    `hardware` is firmware="bios"|"uefi", bus="virtio"|"ide"|"sata"|"nvme", cpus=2 and iommu=False.
    """

    def __init__(
        self,
        testbed,
        *,
        user_data=None,
        seed=None,
        nics=(),
        size=None,
        label="vm",
        image=DIST / "routelet.qcow2",
        **hardware,
    ):
        assert image.exists(), "build the image first, with ./dev image"
        self.namespace = testbed.namespace(label)
        self.nics = nics
        self._home = home = self.namespace.directory
        # The testbed's own directory is in /run, where all that a guest writes would take memory.
        disks = testbed.enter_context(tempfile.TemporaryDirectory(prefix="routelet-", dir="/var/tmp"))
        self.disk = Path(disks, "disk.qcow2")
        qemu.make_overlay(self.disk, image, *filter(None, [size]))
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", home / "key")
        self.public_key = (home / "key.pub").read_text().strip()
        self.provision(user_data, seed)
        self.start(**hardware)

    def provision(self, user_data=None, seed=None):
        """Makes the NoCloud volume that the next `start` attaches."""
        config = {"ssh_authorized_keys": [self.public_key], **(user_data or {})}
        files = {"meta-data": "instance-id: test\n", "user-data": f"#cloud-config\n{json.dumps(config)}\n"}
        (self._home / "seed.iso").unlink(missing_ok=True)
        qemu.make_seed(self._home / "seed.iso", files | (seed or {}))

    def start(self, media=None, **hardware):
        """Switches the machine on, with the same disk as before `stop`. `media` is a second, read-only."""
        taps = [f"tap{number}" for number in range(len(self.nics))]
        nics = [("virtio", f"user,restrict=on,hostfwd=tcp:127.0.0.1:{_SSH_PORT}-:22")]
        nics += [(nic.model, qemu.tap(tap)) for nic, tap in zip(self.nics, taps, strict=True)]
        monitor = self._home / "monitor"
        monitor.unlink(missing_ok=True)
        self._process = self.namespace.spawn(
            *(() if self.nics else _COLD_REBOOTS),
            *qemu.command(f"file={self.disk},cache=unsafe", nics, seed=self._home / "seed.iso", **hardware),
            *(*qemu.EMULATOR, "-smbios", _NO_ASLR, "-qmp", f"unix:{monitor},server=on,wait=off"),
            *("-serial", f"unix:{self._home}/console,server=on,wait=off,logfile=/dev/stdout,logappend=on"),
            *(["-drive", f"if=virtio,format=raw,readonly=on,file={media}"] if media else []),
            label="console",
        )
        self._seen = 0
        self._process.wait_ready(monitor.exists, "QEMU")
        self.monitor("query-status")  # which is answered once the TAPs are there
        for nic, tap in zip(self.nics, taps, strict=True):
            self.namespace.ip(f"link set {tap} netns {nic.namespace.name} name {nic.device}")
            nic.namespace.ip(*(f"address add {address} dev {nic.device}" for address in nic.addresses))
            nic.namespace.ip(f"link set {nic.device} up")

    def stop(self):
        """Pulls the plug."""
        self._hang_up()
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: not run("qemu-img", "info", self.disk, check=False).returncode, "QEMU to end")

    def monitor(self, command, **arguments):
        """Runs a QMP command, such as monitor("set_link", name="nic1", up=False). nic0 is management's."""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as stream:
            wait_until(lambda: not connection.connect_ex(str(self._home / "monitor")), "QEMU's monitor")
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                print(json.dumps(request), file=stream, flush=True)
                reply = next(reply for reply in map(json.loads, stream) if {"return", "error"} & set(reply))
                assert "return" in reply, reply
            return reply["return"]

    def console(self):
        """All that the serial console has shown since `start`."""
        return self._process.log()

    def expect(self, text):
        """Waits for the console to show `text`, after what was last expected. Gives what came between."""

        def shown():
            assert self._process.poll() is None, "QEMU has ended"
            return text in self.console()[self._seen :]

        wait_until(shown, f"{text!r} on the console", PATIENCE)
        passed = self.console()[self._seen :].partition(text)[0]
        self._seen += len(passed) + len(text)
        return passed

    def type(self, text):
        """Types on the serial console."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._home / "console"))
            connection.sendall(text.encode())
            # QEMU drops what is unread when we hang up.
            wait_until(lambda: not any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))), "QEMU", PATIENCE)

    def wait(self):
        """Waits for the next login prompt, and then for SSH."""
        self.expect("login: ")
        self._hang_up()
        wait_until(lambda: not self.run("true", check=False).returncode, "SSH", PATIENCE)
        return self

    def run(self, script, *, stdin="", check=True, root=True):
        """Runs a shell command, as root or as admin, and gives a CompletedProcess."""
        command = f"sudo bash -ec {shlex.quote(script)}" if root else script
        return run(*self._ssh(), command, stdin=stdin, check=check, timeout=PATIENCE)

    def copy(self, source, target):
        with Path(source).open("rb") as file:
            command = [*self._ssh(), f"sudo dd of={target} bs=1M status=none"]
            subprocess.run(command, stdin=file, check=True, timeout=PATIENCE)

    def reboot(self):
        self._seen = len(self.console())
        self.run("systemctl reboot", check=False)
        self.wait_for_reboot()

    def wait_for_reboot(self):
        self.expect("reboot: Restarting system")
        self.wait()

    def _ssh(self, *more):
        # One connection serves all commands, as an emulated key exchange takes seconds.
        options = (
            *("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=error"),
            *("IdentitiesOnly=yes", "ConnectTimeout=60", "ServerAliveInterval=10", "ServerAliveCountMax=30"),
            *("ControlMaster=auto", "ControlPersist=yes", f"ControlPath={self._home}/ssh"),
        )
        return [
            *("ip", "netns", "exec", self.namespace.name, "ssh", "-F", "none", "-i", str(self._home / "key")),
            *(f"-o{option}" for option in options),
            *more,
            *("-p", str(_SSH_PORT), "admin@127.0.0.1"),
        ]

    def _hang_up(self):
        run(*self._ssh("-O", "exit"), check=False)

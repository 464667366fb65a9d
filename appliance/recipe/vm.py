"""Boots the appliance under QEMU, with its serial console on this terminal. Ctrl-A X switches it off."""

import argparse
import fcntl
import json
import os
import re
import shutil
import socket
from pathlib import Path

from recipe import qemu
from recipe.tools import PROJECT, BuildError, existing, main, run

# Without TAPs, each of these is QEMU's own, with a host at .2 that answers pings.
_NETWORKS = ("198.51.100.0/24", "203.0.113.0/24")
_CABLES = PROJECT / "build/cables"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev vm", description=__doc__)
    add = parser.add_argument
    add("--image", type=existing, default=PROJECT / "dist/routelet.qcow2", metavar="FILE")
    add("--state", type=Path, default=PROJECT / "build/vm", metavar="DIR", help="keeps its disk and names it")
    add("--fresh", action="store_true", help="discard that disk, and start from the image")
    add("--seed", type=existing, metavar="FILE", help="your own NoCloud volume")
    add("--ssh-port", type=int, default=2222, metavar="PORT", help="on 127.0.0.1; default: 2222")
    add("--online", action="store_true", help="let management reach this machine's network")
    add("--tap", action="append", default=[], metavar="NAME", help="a NIC on this TAP; may be repeated")
    add(
        "--cable",
        action="append",
        default=[],
        metavar="NAME",
        help="one more NIC, joined to the other machine that names it; may be repeated",
    )
    add("--nic", choices=qemu.NIC_MODELS, default="virtio")
    add("--bus", choices=qemu.BUSES, default="virtio")
    add("--firmware", choices=qemu.FIRMWARES, default="bios")
    add("--cpus", type=int, default=2, metavar="N")
    add("--iommu", action="store_true")
    add("--emulate", action="store_true", help="do not use KVM")
    return parser.parse_args()


def _own_seed(state: Path) -> Path:
    """A volume that names this machine after its folder, lets in a key made for it, and opens its console."""
    key, seed = state / "key", state / "seed.iso"
    if not key.exists():
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    name = re.sub("[^a-z0-9]+", "-", state.name.lower())[:63].strip("-") or "routelet"
    keys = [(state / "key.pub").read_text().strip()]
    config = json.dumps(
        {"hostname": name, "ssh_authorized_keys": keys, "password": "admin", "ssh_pwauth": False}
    )
    seed.unlink(missing_ok=True)
    qemu.make_seed(seed, {"meta-data": "instance-id: vm\n", "user-data": f"#cloud-config\n{config}\n"})
    return seed


def _plug(cable: str) -> str:
    """Takes a free end of the cable, by a lock that QEMU inherits."""
    if not cable.isalnum():
        raise BuildError(f"--cable {cable}: use letters and digits")
    _CABLES.mkdir(parents=True, exist_ok=True)
    # Relative, since a socket's path is limited to 108 bytes.
    ends = [Path(os.path.relpath(_CABLES), f"{cable}.{end}") for end in "ab"]
    for near, far in (ends, ends[::-1]):
        lock = os.open(f"{near}.lock", os.O_CREAT | os.O_RDWR, 0o644)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            continue
        os.set_inheritable(lock, True)
        return qemu.cable(near, far)
    raise BuildError(f"--cable {cable}: both its ends are in use")


def _require_port(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise BuildError(f"cannot use port {port} ({error}); choose another with --ssh-port") from None


def boot() -> None:
    options = _options()
    _require_port(options.ssh_port)
    state, disk = options.state, options.state / "disk.qcow2"
    state.mkdir(parents=True, exist_ok=True)
    restrict = "off" if options.online else "on"
    management = f"user,restrict={restrict},hostfwd=tcp:127.0.0.1:{options.ssh_port}-:22"
    links = [qemu.tap(name) for name in options.tap] or [f"user,restrict=on,net={net}" for net in _NETWORKS]
    command = qemu.command(
        f"file={qemu.escaped(disk)}",
        [(options.nic, backend) for backend in (management, *links, *map(_plug, options.cable))],
        number=options.ssh_port,  # which no other running machine has
        seed=options.seed or _own_seed(state),
        **{name: getattr(options, name) for name in ("firmware", "bus", "cpus", "iommu")},
    )

    if options.fresh or not disk.exists():
        # A copy, since an overlay would not survive the next build of the image.
        Path(shutil.copyfile(options.image, state / "disk.new")).replace(disk)
        (state / "known_hosts").unlink(missing_ok=True)
    else:
        print(f"vm: booting {os.path.relpath(disk)} as it was left; --fresh starts from the image")
    folder = os.path.relpath(state)
    key = "" if options.seed else f"-i {folder}/key "
    print(f"vm: ssh {key}-o UserKnownHostsFile={folder}/known_hosts -p {options.ssh_port} admin@127.0.0.1")
    password = "" if options.seed else ", with the password admin"
    print(f"vm: or log in here as admin{password}. Ctrl-A X switches it off.", flush=True)
    use_kvm = not options.emulate and os.access("/dev/kvm", os.R_OK | os.W_OK)
    os.execvp(command[0], [*command, *(qemu.KVM if use_kvm else qemu.EMULATOR), "-serial", "mon:stdio"])


if __name__ == "__main__":
    main("vm", boot)

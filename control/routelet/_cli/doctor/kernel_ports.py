"""Ports on the kernel's interfaces, and the TAP driver that twins need."""

from collections.abc import Iterator

from routelet._cli.doctor.facts import Finding, Machine, ports
from routelet._engine import netdev
from routelet.config import Config
from routelet.model import Interface


def examine(machine: Machine, config: Config | None) -> Iterator[Finding]:
    needs_taps = config and (config.kernel.twins or ports(config, "tap"))
    if (needs_taps or not config) and not machine.glob("dev/net/tun"):
        text = "twins and tap ports need /dev/net/tun, which is missing"
        advice = "run `modprobe tun`; in a container, add `--device /dev/net/tun`"
        yield Finding("error" if config else "note", "drivers", text, advice)
    for interface, kind, device in ports(config, "af_packet", "af_xdp"):
        if "/" in device or machine.read(f"sys/class/net/{device}/ifindex") is None:
            text = f"{interface.name}: there is no interface {device}"
            yield Finding("error", "ports", text, "correct its port; `ip link` lists them")
            continue
        for finding in (*_device(machine, interface, kind, device), *_offloads(machine, kind, device)):
            yield finding._replace(text=f"{interface.name}: {finding.text}")


def _device(machine: Machine, interface: Interface, kind: str, device: str) -> Iterator[Finding]:
    mtu = machine.number(f"sys/class/net/{device}/mtu")
    if mtu and interface.mtu and interface.mtu > mtu:
        text = f"its MTU is {interface.mtu}, and that of {device} only {mtu}"
        yield Finding("error", "ports", text, f"run `ip link set {device} mtu {interface.mtu}`")
    queues = len([*(machine.root / "sys/class/net" / device).glob("queues/rx-*")])
    if kind == "af_xdp" and queues > 1:
        text = f"{device} has {queues} receive queues, and af_xdp hears only the first"
        yield Finding("error", "ports", text, f"run `ethtool -L {device} combined 1`")
    if trouble := netdev.dead_end(device, machine.root):
        yield Finding("warning", "ports", *trouble)
    four, six = ((machine.read(f"proc/net/{name}") or "").splitlines() for name in ("route", "ipv6_route"))
    defaults = [row[0] for row in map(str.split, four) if row[1:2] == row[7:8] == ["00000000"]]
    defaults += [row[-1] for row in map(str.split, six) if row[1:2] == ["00"]]
    if device in defaults:
        text = f"the machine's default route leaves by {device}, where routelet will silence the kernel"
        yield Finding("warning", "ports", text, "be sure that you are not logged in through it")


def _offloads(machine: Machine, kind: str, device: str) -> Iterator[Finding]:
    offloads, problems = machine.offloads(device), []
    if offloads is None:
        yield Finding("note", "offloads", f"those of {device} cannot be read", f"see `ethtool -k {device}`")
        return
    if "lro" in offloads:
        problems.append((f"{device} merges packets in a way that cannot be undone", f"{device} lro off"))
    if kind == "af_xdp":  # which, unlike a packet socket, is told nothing of what was done or left undone
        index, peer = (machine.read(f"sys/class/net/{device}/{name}") for name in ("ifindex", "iflink"))
        if peer not in (None, index):
            text = f"if {device} is a veth, its peer leaves checksums unfinished, which af_xdp cannot see"
            yield Finding("note", "offloads", text, "run `ethtool -K PEER tx off`, or use af_packet")
        if "rxvlan" in offloads:
            problems.append((f"{device} takes VLAN tags off before af_xdp sees them", f"{device} rxvlan off"))
    for text, words in problems:
        yield Finding("warning", "offloads", text, f"run `ethtool -K {words}`")
    if not problems:
        yield Finding("ok", "offloads", f"those of {device} suit {kind}")

"""The switch's ports as a controller sees them, and the frames that it is sent from them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from routelet._engine import _native
from routelet._features.openflow.program import Attachment
from routelet.model._flows.codes import Code

PORT_DOWN, NO_RECV, NO_FWD, NO_PACKET_IN = 0x01, 0x04, 0x20, 0x40
_CONFIG_WORDS = {PORT_DOWN: "down", NO_RECV: "no-receive", NO_FWD: "no-forward"}  # as in ovs-ofctl

Attachments = Mapping[int, Attachment]  # by OpenFlow's number


class Port(NamedTuple):
    number: int
    name: str
    mac: str
    config: int
    up: bool
    carrier: bool


class PacketIn(NamedTuple):
    reason: int
    table: int
    cookie: int
    in_port: int
    metadata: int
    tunnel_id: int
    frame: bytes


def replaced(old: Attachments, new: Attachments) -> Attachments:
    """`new`, in which those that stay keep their configuration."""
    kept = {(number, each.name): each.config for number, each in old.items()}
    return {n: each._replace(config=kept.get((n, each.name), 0)) for n, each in sorted(new.items())}


def configured(ports: Attachments, number: int, config: int, mask: int) -> Attachments:
    """After a port-mod."""
    if not (port := ports.get(number)):
        raise Code.UNKNOWN_PORT.refusal(f"there is no port {number}")
    if config & mask & ~(PORT_DOWN | NO_RECV | NO_FWD | NO_PACKET_IN):
        raise Code.BAD_CONFIG.refusal(f"{config:#x} has bits that a port's configuration lacks")
    return {**ports, number: port._replace(config=port.config & ~mask | config & mask)}


def describe(router: _native.Router, ports: Attachments) -> dict[int, Port]:
    return {
        number: Port(number, each.name, each.mac, each.config, each.up, router.is_running(each.id))
        for number, each in ports.items()
    }


def warnings(router: _native.Router, ports: Attachments) -> Iterator[str]:
    for port in ports.values():
        if router.needs_filter(port.port):
            yield f"{port.name} cannot be promiscuous, so the switch gets only the router's frames"
        if off := [word for bit, word in _CONFIG_WORDS.items() if port.config & bit]:
            yield f"a controller's port-mod has set {port.name} to {', '.join(off)}"

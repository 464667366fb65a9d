"""Two daemons with hand keys between them, and their kernels' programs talking across the tunnel."""

import contextlib
import socket

import pytest

from routelet._testbed import wait_until
from support.esp import GCM, SUITES
from support.tcp import transfer

pytestmark = pytest.mark.root

POLICY = """
[[xfrm_policies]]
src = "0.0.0.0/0"
dst = "0.0.0.0/0"
dir = "{}"
if_id = 7
tmpl_src = "192.0.2.{}"
tmpl_dst = "192.0.2.{}"
"""
CONFIG = """
version = 1

[kernel]
twins = true

[interfaces.wan]
port = "af_packet:eth0"
addresses = ["192.0.2.{0}/24"]

[interfaces.vpn]
type = "xfrm"
if_id = 7
addresses = ["10.255.0.{0}/30"]
"""


def test_the_kernels_traffic_crosses_encrypted_and_outlasts_a_restart(testbed):
    a, b = map(testbed.namespace, "ab")
    testbed.link(a.at("eth0"), b.at("eth0"))
    daemons = [
        testbed.routelet(
            box, CONFIG.format(n) + POLICY.format("out", n, 3 - n) + POLICY.format("in", 3 - n, n)
        )
        for n, box in enumerate((a, b), 1)
    ]
    near, far = (daemon.router for daemon in daemons)
    for router in (near, far):
        router.xfrm.states.add(256, src="192.0.2.1", dst="192.0.2.2", if_id=7, **GCM)
        router.xfrm.states.add(257, src="192.0.2.2", dst="192.0.2.1", if_id=7, **SUITES["cbc256-sha256"])
    wait_until(lambda: a.ping("10.255.0.2", "-W1"), "an answer through the tunnel")

    text = b"in clear " * 30_000  # in segments that are too long until the kernel has been told the MTU
    with far.capture("wan") as capture:
        assert transfer(a, b, "10.255.0.2", text) == text
        frames = [frame.data for frame in capture.read(timeout=60)]
    assert frames
    assert not any(b"in clear" in frame for frame in frames)

    with contextlib.closing(b.socket(socket.AF_INET, socket.SOCK_DGRAM)) as ike:
        ike.bind(("192.0.2.2", 4500))
        ike.settimeout(60)
        with contextlib.closing(a.socket(socket.AF_INET, socket.SOCK_DGRAM)) as sender:
            for message in (bytes(4) + b"IKE" * 20, bytes(4) + b"in fragments" * 300, b"\xff"):
                sender.sendto(message, ("192.0.2.2", 4500))
                assert ike.recv(9000) == message

    # BFD's packets have priority, and so take another way to the port.
    with (
        b.socket(socket.AF_INET, socket.SOCK_DGRAM) as bfd,
        a.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        bfd.bind(("10.255.0.2", 3784))
        bfd.settimeout(60)
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 255)
        sender.sendto(b"up", ("10.255.0.2", 3784))
        assert bfd.recv(9) == b"up"

    sent = near.xfrm.states.find(256).oseq
    near.restart()
    wait_until(lambda: a.ping("10.255.0.2", "-W1"), "an answer after the restart")
    assert (near.xfrm.states.find(256).oseq > sent, far.xfrm.states.find(256).replayed) == (True, 0)
    assert GCM["key"].hex() not in "".join(daemon.process.log() for daemon in daemons)

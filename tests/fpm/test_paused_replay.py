"""zebra stops in mid-replay for longer than a quiet spell, while the kernel still has its routes."""

import pytest

from routelet._testbed import wait_until
from support.twins import Net, link
from support.zebra import add, frames


@pytest.mark.root
@pytest.mark.slow
def test_only_what_the_kernel_lacks_too_is_swept(testbed):
    net = Net(testbed)
    router = net.start("[fpm]")
    *live, withdrawn = prefixes = [f"198.18.{n}.0/24" for n in range(100)]
    messages = [add(dst, ("192.0.2.2", link(net.box, "wan")["ifindex"])) for dst in prefixes]
    net.box.ip(*(f"route add {dst} via 192.0.2.2 protocol bgp metric 20" for dst in live))
    with net.box.socket() as zebra:
        zebra.connect(("127.0.0.1", 2620))
        zebra.sendall(frames(*messages))
        wait_until(lambda: router.routes.count(dst=withdrawn), "the table")
    wait_until(lambda: not router.status().fpm[0].connected, "the disconnection")

    with net.box.socket() as zebra:
        zebra.connect(("127.0.0.1", 2620))
        zebra.sendall(frames(*messages[:10]))
        wait_until(lambda: "did not repeat: 1\n" in net.daemon.log(), "the sweep", 60)
    assert [str(route.dst) for route in router.routes.list(owner="fpm")] == live

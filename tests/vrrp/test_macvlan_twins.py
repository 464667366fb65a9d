"""The kernel's macvlans: the router's own, and other programs'."""

import socket

import pytest

from routelet import InvalidError, Router
from support import tcp
from support.twins import Net, addresses, becomes, link

pytestmark = pytest.mark.root

MAC = "00:00:5e:00:01:05"
THEIRS = f"link add theirs up link lan address {MAC} type macvlan mode bridge"
OURS = """
[interfaces.ours]
type = "macvlan"
parent = "lan"
mac = "00:00:5e:00:01:06"
addresses = ["10.0.0.253/24", "2001:db8::253/64"]
"""


@pytest.fixture
def net(testbed):
    return Net(testbed)


def state(router, name):
    found = router.interfaces.find(name)
    return found and (found.up, found.carrier)


def learned(host, address):
    return [each.get("lladdr") for each in host.ip_json(f"neighbour show {address}")]


def test_the_routers_own_has_a_real_macvlan_for_a_twin(net):
    router = net.start(OURS)
    twin = net.box.ip_json("-details link show ours")[0]
    assert (twin["link"], twin["linkinfo"]["info_data"]["mode"]) == ("lan", "bridge")
    for address in ("10.0.0.253", "2001:db8::253"):
        assert tcp.transfer(net.a, net.box, address, bytes(200_000)) == bytes(200_000)
        assert learned(net.a, address) == ["00:00:5e:00:01:06"]
    becomes(net.warnings, ())

    for name in ("ours", "lan"):  # each comes back
        index = link(net.box, "ours")["ifindex"]
        net.box.ip(f"link delete {name}")
        becomes(lambda index=index: link(net.box, "ours").get("ifindex", index) != index, True)
        becomes(lambda: "10.0.0.253/24" in addresses(net.box, "ours"), True)
    with router.transaction() as tx:
        tx.interfaces.delete("ours")
        tx.interfaces.add("ours", type="macvlan", parent="wan")
    becomes(lambda: link(net.box, "ours").get("link"), "wan")
    router.interfaces.delete("ours")
    becomes(lambda: link(net.box, "ours"), {})
    assert "out of step" not in net.daemon.log()


def test_another_programs_is_followed_until_it_goes(net):
    router = net.start()
    net.box.ip(THEIRS, "address add 10.0.0.254/24 dev theirs")
    becomes(lambda: state(router, "theirs"), (True, True))
    becomes(lambda: [each.owner for each in router.addresses.list(dev="theirs", family="inet")], ["kernel"])
    assert net.a.ping("10.0.0.254", "-W30")
    assert learned(net.a, "10.0.0.254") == [MAC]
    for command, expected in [
        ("protodown on", (True, False)),
        ("protodown off", (True, True)),
        ("down", (False, False)),
    ]:
        net.box.ip(f"link set theirs {command}")
        becomes(lambda: state(router, "theirs"), expected)
    net.box.ip("link set lan mtu 1400")
    becomes(lambda: router.interfaces.find("theirs").mtu, 1400)
    net.box.ip("link set theirs name renamed")
    becomes(lambda: (state(router, "theirs"), state(router, "renamed")), (None, (False, False)))
    net.box.ip("link delete renamed")
    becomes(lambda: state(router, "renamed"), None)
    becomes(lambda: (net.warnings(), link(net.box, "renamed")), ((), {}))
    assert "out of step" not in net.daemon.log()


def test_no_tunnel_can_keep_another_programs_from_going(net):
    router = net.start()
    net.box.ip(THEIRS)
    becomes(lambda: state(router, "theirs"), (True, True))
    with pytest.raises(InvalidError, match=r"dev: theirs is another program's.*use lan"):
        router.interfaces.add("tun0", type="gre", local="10.0.0.254", remote="10.0.0.2", dev="theirs")


def test_a_configuration_leaves_another_programs_alone_unless_it_names_it(net):
    router = net.start()
    net.box.ip(THEIRS)
    becomes(lambda: state(router, "theirs"), (True, True))
    index, text = link(net.box, "theirs")["ifindex"], net.daemon.config.read_text()
    router.config.apply(prune=True)
    router.config.save()
    assert (net.daemon.config.read_text(), state(router, "theirs")) == (text, (True, True))

    net.daemon.config.write_text(text + OURS.replace("ours", "theirs"))
    router.config.apply()
    becomes(lambda: "10.0.0.253/24" in addresses(net.box, "theirs"), True)
    assert link(net.box, "theirs")["ifindex"] == index
    net.daemon.config.write_text(text)
    router.config.apply()
    becomes(lambda: link(net.box, "theirs"), {})


def test_backups_stay_silent_backups_across_a_restart(net):
    net.start(OURS).interfaces.add("unsaved", type="macvlan", parent="lan")
    net.box.ip(THEIRS, "address add 10.0.0.254/24 dev theirs")
    net.box.ip("link set theirs protodown on", "link set ours protodown on")
    becomes(lambda: [state(net.router, name) for name in ("ours", "theirs")], [(True, False)] * 2)
    before = [link(net.box, name)["ifindex"] for name in ("ours", "theirs")]
    with net.a.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)) as listener:
        net.daemon.cli("restart")
        with Router.connect(net.daemon.socket) as router:
            assert [state(router, name) for name in ("ours", "theirs")] == [(True, False)] * 2
            assert router.addresses.count(dev="theirs", family="inet") == 1
        assert net.a.ping("192.0.2.2", "-W30")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):  # noqa: PT012
            while True:
                assert not listener.recv(64)[6:].startswith(b"\0\0\x5e")
    assert [link(net.box, name)["ifindex"] for name in ("ours", "theirs")] == before
    assert not link(net.box, "unsaved")

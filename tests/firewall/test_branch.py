"""The files of docs/examples/two-isps, unchanged, with the real dhcpcd and dnsmasq on the twins."""

import socket

import pytest

from routelet._testbed import wait_until
from support.branch import RECIPE, SERVERS, Branch
from support.twins import becomes

pytestmark = pytest.mark.root

# `ip netns exec` gives a program mounts of its own, so these hide the machine's files from it alone.
HIDE = "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mkdir /var/lib/misc"
PRIVATELY = ("sh", "-ec", f'{HIDE}; exec "$@"', "sh")


def defaults(router, dev):
    routes = router.routes.list(table="all", dev=dev, owner="kernel")
    return [route for route in routes if not route.dst.prefixlen]


def await_isp(router, number, lease):
    """Waits for the routes that dhcpcd and its hook make of this lease, and not of an earlier one."""

    def are_there():
        routes = defaults(router, f"wan{number}")
        six = any(route.dst.version == 6 for route in routes)
        four = {(route.table, route.metric) for route in routes if route.dst.version == 4}
        hooks = {(100 * number, 0), ("main", 100 * number - 1)}
        return six and hooks <= four and lease in {str(route.prefsrc) for route in routes}

    wait_until(are_there, f"the routes of ISP {number}")


def syn_mss(branch):
    """The segment size that the Internet may send to the office."""
    with branch.internet.socket() as listener, branch.office.socket() as client:
        listener.bind((SERVERS[4], 0))
        listener.listen()
        listener.settimeout(20)
        client.settimeout(20)
        client.connect(listener.getsockname())
        with listener.accept()[0] as accepted:
            return accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)


def test_a_branch_works_through_the_loss_of_an_isp_and_a_change_of_address(testbed):
    branch, box = Branch(testbed), testbed.namespace("router")
    office, guest, (first, second) = branch.office, branch.guest, branch.isps
    for number, end in enumerate(branch.ends, 1):
        testbed.link(box.at(f"eth{number}"), end)
    box.run("ethtool", "-K", "eth3", "tx", "off")  # the switch passes only whole frames
    branch.start("--dhcp-option=option:T1,3")  # leases are renewed every 3 s
    box.sysctl("ipv4/ip_forward", 1)  # so the kernel would forward whatever it was given
    box.sysctl("ipv6/conf/all/forwarding", 1)
    config = (RECIPE / "router.toml").read_text().replace('"nftables.conf"', f'"{RECIPE}/nftables.conf"')
    router = testbed.routelet(box, config).router
    box.spawn(
        *(*PRIVATELY, "dhcpcd", "--nobackground", "--nodev"),
        *("--config", RECIPE / "dhcpcd.conf", "--script", RECIPE / "dhcpcd.hook"),
        label="dhcpcd",
    )
    server = box.spawn(
        *PRIVATELY,
        "dnsmasq",
        "--no-daemon",
        "--no-ping",
        f"--conf-file={RECIPE}/dnsmasq.conf",
        label="dnsmasq",
    )
    server.wait_ready(lambda: "router advertisement enabled" in server.log(), "dnsmasq")
    branch.configure_hosts()
    await_isp(router, 1, first.leased)
    await_isp(router, 2, second.leased)

    # Both VLANs leave by the first ISP, and the port forward answers by either.
    for version in SERVERS:
        assert first.owns(branch.source(office, version))
        assert first.owns(branch.source(guest, version))
    assert SERVERS[4] in branch.resolve(guest, "10.7.20.1")
    assert branch.visit(first) == branch.visit(second) == SERVERS[4]

    # Neither a guest nor an ISP can reach the office, or the router's other ports.
    first.namespace.ip(f"route add 10.7.0.0/16 via {first.leased}")
    assert not first.namespace.ping(branch.address(office, 4))
    for version in SERVERS:
        answer = guest.run("ping", "-nc1", "-W20", branch.address(office, version), check=False).stdout
        assert "Packet filtered" in answer or "prohibited" in answer
    assert office.ping("10.7.10.1", "-W30")
    assert not guest.ping("10.7.10.1")

    # The second ISP takes over, with its smaller MTU, until the first is back.
    full_size = syn_mss(branch)
    first.namespace.ip("link set eth0 down")
    wait_until(lambda: not router.interfaces.find("wan1").carrier, "the loss of carrier")
    assert syn_mss(branch) == full_size - 8  # before the office can learn the MTU by ICMP
    for version in SERVERS:
        assert second.owns(branch.source(office, version))
    assert branch.visit(second) == SERVERS[4]
    wait_until(lambda: not defaults(router, "wan1"), "dhcpcd to give up the lease")
    first.namespace.ip("link set eth0 up", f"address replace {first.addresses[1]} dev eth0")
    await_isp(router, 1, first.leased)
    for version in SERVERS:
        assert first.owns(branch.source(office, version))

    # It refuses to renew the lease, and gives another address.
    first.lease(101)

    def leases():
        return [
            str(each.address.ip) for each in router.addresses.list(dev="wan1") if each.address.version == 4
        ]

    wait_until(lambda: leases() == ["192.0.2.101"], "the new lease")
    await_isp(router, 1, first.leased)
    assert branch.source(office, 4) == "192.0.2.101"
    assert branch.visit(first) == SERVERS[4]

    assert box.forwarded() == 0
    becomes(lambda: router.status().warnings, ())

"""Small lab networks, and packets that can be told apart."""

from routelet.packet import udp
from support.families import V4


def on(ip, network, host):
    return f"{ip.address(network, host)}/{ip.length}"


def chain(lab, ip=V4):
    """a - r1 - r2 - b, on networks 1, 2 and 3. Returns a, b, and the link to b."""
    a, r1, r2, b = lab.host("a"), lab.router("r1"), lab.router("r2"), lab.host("b")
    for n, left, right in [(1, r1, a), (2, r1, r2), (3, r2, b)]:
        link = lab.link(left.at(f"net{n}", ip.interface(n)), right.at(f"net{n}", on(ip, n, 2)))
    r1.routes.add("default", via=ip.address(2, 2))
    r2.routes.add(ip.host, via=ip.address(2, 1))
    return a, b, link


def pair(lab):
    """Two hosts that have resolved each other, a at 10.0.1.1 and b at 10.0.1.2, and their link."""
    a, b = lab.host("a"), lab.host("b")
    link = lab.link(a.at("eth0", "10.0.1.1/24"), b.at("eth0", "10.0.1.2/24"))
    assert a.ping("10.0.1.2")
    return a, b, link


def send_numbered(host, count, dst="10.0.1.2"):
    for number in range(count):
        host.send(udp(dst=dst, sport=number))


def numbers(host, count):
    """The numbers of the `count` packets that came, in their order. No more may have come."""
    came = [host.expect(ipproto="udp").sport for _ in range(count)]
    host.expect_none(ipproto="udp", timeout=0.05)
    return came

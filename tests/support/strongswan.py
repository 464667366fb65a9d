"""The network of docs/examples/site-to-site, with Debian's strongSwan and kernel at the other site.

pc --lan-- the router --wan-- internet --- Linux, in a guest --- far

`internet` can put Linux behind a NAT, and records the router's link. `./dev` fetches strongSwan.
"""

import base64
import re
import shlex
import socket
import struct
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from scapy.utils import RawPcapReader

from routelet._testbed import wait_until
from support.guest import Guest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/examples/site-to-site"
PATIENCE = 120
OURS, THEIRS, BEHIND_NAT = "192.0.2.1", "198.51.100.7", "172.16.0.7"
PC, FAR = {4: "10.1.0.2", 6: "2001:db8:1::2"}, {4: "10.2.0.2", 6: "2001:db8:2::2"}
PLAIN = b"This must never be seen between the sites. "
SECRETS = f"secrets {{ ike-site {{ secret = 0s{base64.b64encode(bytes(range(32))).decode()} }} }}\n"


def swanctl_conf(*, child="", ike="", ends=(OURS, THEIRS), is_peer=False):
    """The example, with more lines for the child and the connection. A later line overrides an earlier."""
    text = (EXAMPLE / "swanctl.conf").read_text().replace("include conf.d/*.conf\n", SECRETS)
    if is_peer:
        text = re.sub(r"site([12])\.", lambda found: f"site{3 - int(found[1])}.", text)
        child = f"start_action = none\n{child}"
    addresses = "local_addrs = {}\nremote_addrs = {}".format(*(ends[::-1] if is_peer else ends))
    return text + f"connections {{ site2 {{\n{addresses}\n{ike}\nchildren {{ net {{\n{child}\n}} }} }} }}\n"


def children(listing):
    """The installed ones of `swanctl --list-sas --raw`, each as a dict."""
    found = (dict(re.findall(r"([\w-]+)=(\S+)", text)) for text in re.findall(r"net-\d+ \{([^}]*)", listing))
    return [child for child in found if child["state"] == "INSTALLED"]


def write(guest, path, text):
    guest.run(f"echo {base64.b64encode(text.encode()).decode()} | base64 -d >{path}")


class Strongswan:
    """One in a new namespace of the guest's."""

    def __init__(self, guest, name):
        self._guest, self._name, self._home = guest, name, f"/run/{name}"
        guest.run(f"mkdir {self._home} && ip netns add {name} && ip -n {name} link set lo up")
        settings = f"""include /etc/strongswan.conf
            charon {{
                retransmit_timeout = 2
                plugins {{ vici {{ socket = unix://{self._home}/vici }} }}
                filelog {{ log {{ path = {self._home}/log\n flush_line = yes\n time_format = %T }} }}
            }}
            swanctl {{ socket = unix://{self._home}/vici\n load = pem }}\n"""
        write(guest, f"{self._home}/strongswan.conf", settings)
        self.run(f"charon-systemd >>{self._home}/log 2>&1 &")

    def run(self, *commands, check=True):
        inside = f"STRONGSWAN_CONF={self._home}/strongswan.conf nsenter --net=/run/netns/{self._name}"
        return self._guest.run(f"{inside} sh -ec {shlex.quote('; '.join(commands))}", check=check)

    def load(self, text):
        write(self._guest, f"{self._home}/swanctl.conf", text)
        wait_until(
            lambda: "yes" in self.run(f"test -S {self._home}/vici && echo yes", check=False),
            "charon",
            PATIENCE,
        )
        self.run(f"swanctl --load-all --noprompt --file {self._home}/swanctl.conf")

    def children(self):
        return children(self.run("swanctl --list-sas --raw"))

    def log(self):
        return self._guest.run(f"cat {self._home}/log")


class Sites:
    """The guest's eth0 and eth1 are Linux's. It has `more` after them, whose TAPs stay in `self.host`."""

    def __init__(self, testbed, *more, memory=256):
        self.pc, self.internet, self.far, self.host = map(
            testbed.namespace, ("pc", "internet", "far", "host")
        )
        overlay = ROOT / "build/strongswan/root"
        self.guest = testbed.enter_context(
            Guest(self.host, "isp2", "far", *more, overlay=overlay, memory=memory)
        )
        self.plug("isp2", self.internet, "198.51.100.1/24", "172.16.0.1/24", "2001:db8:b::2/64")
        self.plug("far", self.far, f"{FAR[4]}/24", f"{FAR[6]}/64")
        self.far.ip("route add default via 10.2.0.1", "route add default via 2001:db8:2::1")
        self.internet.sysctl("ipv4/ip_forward", 1)
        self.internet.sysctl("ipv6/conf/all/forwarding", 1)
        self.linux = Strongswan(self.guest, "linux")
        self.guest.run("ip link set eth0 netns linux && ip link set eth1 netns linux")
        lines = f"""link set eth0 up
            link set eth1 up
            link add site1 up mtu 1400 type xfrm dev eth0 if_id 7
            address add {THEIRS}/24 dev eth0
            address add {BEHIND_NAT}/24 dev eth0
            address add 2001:db8:b::7/64 dev eth0 nodad
            address add 10.2.0.1/24 dev eth1
            address add 2001:db8:2::1/64 dev eth1 nodad
            address add 10.255.0.2/30 dev site1
            route add default via 198.51.100.1
            route add default via 2001:db8:b::2
            route add 10.1.0.0/24 dev site1
            route add 2001:db8:1::/64 dev site1\n"""
        write(self.guest, "/run/linux/network", lines)
        self.linux.run(
            "ip -batch /run/linux/network",
            "echo 1 >/proc/sys/net/ipv4/ip_forward",
            "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding",
        )

    def plug(self, tap, namespace, *addresses):
        self.host.ip(f"link set {tap} netns {namespace.name}")
        namespace.ip(*(f"address add {each} dev {tap}" for each in addresses), f"link set {tap} up")

    def start(self):
        """Once the router's NICs are plugged, as `lan` in `pc` and `isp1` in `internet`."""
        self.pc.ip("route add default via 10.1.0.1", "route add default via 2001:db8:1::1")
        self._pcap = self.internet.directory / "isp1.pcap"
        dump = self.internet.spawn("tcpdump", "--immediate-mode", "-Uni", "isp1", "-Zroot", "-w", self._pcap)
        dump.wait_ready(lambda: "listening" in dump.log(), "tcpdump")

    def nat(self, port):
        """Linux's private address is then the public one, and its port 4500 this `port`. None ends that."""
        table = f"""table ip nat {{
            chain forget {{ type filter hook prerouting priority raw; ct zone set {port}; }}
            chain inward {{ type nat hook prerouting priority dstnat
                ip daddr {THEIRS} udp dport 500 dnat to {BEHIND_NAT}
                ip daddr {THEIRS} udp dport {port} dnat to {BEHIND_NAT}:4500; }}
            chain others {{ type filter hook forward priority filter; ip daddr {THEIRS} drop; }}
            chain outward {{ type nat hook postrouting priority srcnat
                ip saddr {BEHIND_NAT} udp sport 4500 snat to {THEIRS}:{port}
                ip saddr {BEHIND_NAT} snat to {THEIRS}; }}
        }}"""
        self.internet.run("nft", "-f", "-", stdin=f"flush ruleset\n{table if port else ''}\n")

    def await_tunnel(self, version=4, timeout=PATIENCE):
        wait_until(lambda: self.pc.ping(FAR[version]), "an echo through the tunnel", timeout)

    def echoes_tcp(self, version=4):
        """Whether 200 kB come back whole, in segments that are at first too long for the tunnel."""
        family, data = socket.AF_INET if version == 4 else socket.AF_INET6, PLAIN * 5000
        with self.far.socket(family) as server, self.pc.socket(family) as client:
            server.bind((FAR[version], 0))
            server.listen()
            client.settimeout(PATIENCE)
            client.connect(server.getsockname())
            with server.accept()[0] as accepted:
                accepted.settimeout(PATIENCE)
                for sender, receiver in ((client, accepted), (accepted, client)):
                    threading.Thread(target=sender.sendall, args=[data], daemon=True).start()
                    with receiver.makefile("rb") as stream:
                        if stream.read(len(data)) != data:
                            return False
        return True

    @contextmanager
    def lossless_traffic(self, rate=50):
        """Numbered datagrams cross both ways during the block, and each must arrive once."""
        ends = [each.socket(kind=socket.SOCK_DGRAM) for each in (self.pc, self.far)]
        sent, received, ended = [], [Counter(), Counter()], threading.Event()

        def receive():
            for end, counts in zip(ends, received, strict=True):
                while data := _waiting(end):
                    counts[int(data.removeprefix(PLAIN))] += 1
            return all(len(counts) == len(sent) for counts in received)

        def send():
            while not ended.wait(1 / rate) and len(sent) < 3600 * rate:
                sent.append(len(sent))
                for end, other in (ends, ends[::-1]):
                    end.sendto(PLAIN + b"%d" % sent[-1], other.getsockname())
                receive()

        with ends[0], ends[1]:
            for end, address in zip(ends, (PC[4], FAR[4]), strict=True):
                end.bind((address, 0))
            (sender := threading.Thread(target=send)).start()
            try:
                yield sent
            finally:
                ended.set()
                sender.join()
            try:
                wait_until(receive, "the last datagrams")
            finally:
                lost = [sorted({*sent} - counts.keys()) for counts in received]
                print(f"sent {len(sent)} each way; the pc lacks {lost[0]}, and the far host {lost[1]}")
            assert received == [Counter(sent)] * 2

    def check_the_record(self):
        """Nothing has crossed the router's link in clear, and it has sent no sequence number twice."""
        # IKE draws errors from a peer that is not listening, or from a NAT's former port.
        about_ike = "icmp[0] = 3 and icmp[17] = 17 and (icmp[30:2] = 500 or icmp[28:2] = 4500)"
        expected = f"esp or udp port 500 or udp port 4500 or ({about_ike})"
        local = "arp or src net fe80::/10 or src host :: or (icmp6 and (ip6[40] = 135 or ip6[40] = 136))"
        assert self._read(f"not ({expected} or {local})") == []
        assert PLAIN[:16] not in self._pcap.read_bytes()
        ours = [frame[34:42] for frame in self._read(f"src {OURS} and esp")]
        ours += [frame[42:50] for frame in self._read(f"src {OURS} and udp src port 4500 and udp[8:4] != 0")]
        assert ours
        assert [struct.unpack("!II", each) for each, count in Counter(ours).items() if count > 1] == []

    def _read(self, expression):
        chosen = self._pcap.with_name("chosen.pcap")
        # It fails at the end if the last frame is only half written.
        result = self.internet.run(
            "tcpdump", "-Zroot", "-r", self._pcap, "-w", chosen, expression, check=False
        )
        assert not result.returncode or "truncated" in result.stderr, result.stderr
        with RawPcapReader(str(chosen)) as frames:
            return [frame for frame, _ in frames]


def _waiting(end):
    try:
        return end.recv(2048, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None

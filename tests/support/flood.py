"""A real daemon whose one port replays a packet as fast as its worker takes it."""

from contextlib import contextmanager

from routelet import Router
from routelet._formats import pcapng
from routelet.packet import _as_frame, udp

MAC = "02:00:00:00:00:01"
QUERY = udp(src="10.0.0.2", dst="203.0.113.9", dport=53, payload=b"tracker.example")


@contextmanager
def flooded_daemon(directory, config=""):
    """It has a route for the packet, and `flood()` starts the replay."""
    with (directory / "query.pcapng").open("wb") as file:
        pcapng.Writer(file).write(
            bytes.fromhex(MAC.replace(":", "")) + _as_frame(bytes(QUERY))[6:], time_ns=0
        )
    (directory / "routelet.toml").write_text(f"version = 1\n{config}")
    with Router.start(directory / "routelet.toml") as router:
        with router.transaction() as tx:
            tx.interfaces.add("wan", port="vdev:net_null0,no-rx=1", addresses=["192.0.2.1/30"])
            tx.neighbours.add("192.0.2.2", dev="wan", lladdr="02:00:00:00:00:02")
            tx.routes.add("0.0.0.0/0", via="192.0.2.2")
        port = f"vdev:net_pcap0,rx_pcap={directory}/query.pcapng,infinite_rx=1"
        yield router, lambda: router.interfaces.add("lan", port=port, mac=MAC, addresses=["10.0.0.1/24"])

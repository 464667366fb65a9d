"""An RFC 2544 throughput report, as a table and a plot, for a router with a 4 Mbit/s uplink.

To test a real router, make `Traffic()` with no lab, and get the two hosts from `traffic.port()`.
"""

from importlib.util import find_spec

from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic

UPLINK = 4e6  # bits a second
TRIAL = 3  # seconds; the RFC asks for 60 in a published result
QUEUE = 260  # frames

with Lab() as lab:
    r, a, b = lab.router("r"), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", "198.18.0.1/24"), a.at("eth0", "198.18.0.2/24"))
    lab.link(r.at("wan", "198.19.0.1/24"), b.at("eth0", "198.19.0.2/24"), bandwidth=UPLINK)

    report = Traffic(lab).throughput(
        a,
        udp(dst="198.19.0.2"),
        bandwidth=10e6,
        sizes=[512, 1024, 1518],
        duration=TRIAL,
        resolution=0.04,
        burst=32,
    )

print(report)
if find_spec("matplotlib"):
    report.plot("throughput.svg")

for row in report.rows:
    # A short trial also gets through whatever the uplink's queue can hold, which is why trials are long.
    capacity = row.line_rate * UPLINK / report.bandwidth
    assert 0.96 * capacity <= row.rate <= capacity + QUEUE / TRIAL

"""Keep a blocklist of prefixes in step with a feed.

    blocklist.py               shows it in a lab
    blocklist.py FEED [SOCKET] applies the file FEED to a running daemon; run it from a timer

A feed has a prefix or an address on each line, and comments after # or ;.
"""

import re
import sys
from pathlib import Path

from routelet import InvalidError, Route, Router
from routelet.lab import Lab
from routelet.packet import udp

OWNER = "blocklist"


def block(r, feed):
    """Leaves `r`'s owner with exactly the feed's prefixes. A bad line changes nothing."""
    entries = (re.split("[#;]", line)[0].strip() for line in feed.splitlines())
    r.routes.sync(Route(entry, type="blackhole") for entry in entries if entry)
    print(r.routes.count(owner=r.owner), "prefixes are blocked")


def show_in_a_lab():
    with Lab() as lab:
        r, pc, isp = lab.router("r1"), lab.host("pc"), lab.host("isp")
        lab.link(r.at("lan", "10.0.0.1/24"), pc.at("eth0", "10.0.0.2/24"))
        lab.link(r.at("wan", "192.0.2.1/30"), isp.at("eth0", "192.0.2.2/30"))
        r.routes.add("default", via="192.0.2.2")
        r.owner = OWNER

        block(r, "198.51.100.0/24 ; spam\n203.0.113.66\n2001:db8:bad::/48  # scans\n")
        pc.send(udp(dst="203.0.113.66"))
        isp.expect_none(dst="203.0.113.66")
        assert r.stats().drops["blackhole_route"] == 1

        try:
            block(r, "<html>Service unavailable</html>")
        except InvalidError as error:
            print("the feed was refused:", error)
        assert r.routes.count(owner=OWNER) == 3

        block(r, "198.51.100.0/24\n")  # the host is off the list, and the default route is not ours to touch
        pc.send(udp(dst="203.0.113.66"))
        isp.expect(dst="203.0.113.66")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        show_in_a_lab()
    else:
        with Router.connect(*sys.argv[2:], owner=OWNER) as router:
            block(router, Path(sys.argv[1]).read_text())

"""What a restart under traffic loses, with a real BGP peer's table. Run it as root: restart.py [ROUTES]

The exit status is 1 if a restart loses a second, the peer sees a flap, or the audit is not clean.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from routelet._testbed import wait_until
from routelet.packet import udp
from routelet.traffic import Traffic
from soak import table
from support.bird import frr_peering, peer
from support.systemd import Service
from support.testbed import Testbed

RATE, ROUNDS, CHANGED = 2000, 3, 100
TARGET = "198.18.0.0/24"
CONFIG = """version = 1
kernel.twins = true
[fpm]
[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24"]
[interfaces.wan]
port = "af_packet:eth1"
addresses = ["10.0.1.1/24"]
[interfaces.feed]
port = "af_packet:eth2"
addresses = ["10.0.2.1/24"]
"""


def main(size):
    prefixes = [each for each in table.prefixes(size * 13 // 10) if ":" not in each][: size + CHANGED]
    with Testbed() as bed, Traffic() as traffic:
        box, hosts, far = map(bed.namespace, ("r", "hosts", "peer"))
        bed.link(box.at("eth0"), hosts.at("lan"))
        bed.link(box.at("eth1"), hosts.at("wan"))
        bed.link(box.at("eth2"), far.at("eth0", "10.0.2.2/24"))
        service = bed.enter_context(Service(box, CONFIG))
        source, _ = (
            traffic.port(f"af_packet:{name}", f"10.0.{n}.2/24", gateway=f"10.0.{n}.1", netns=hosts.name)
            for n, name in enumerate(("lan", "wan"))
        )
        frr = bed.frr(box, f"ip route {TARGET} 10.0.1.2\n{frr_peering('10.0.2.2')}", fpm=2620)
        bird = peer(far, ["10.0.2.2"], prefixes[:size])
        wait_until(
            lambda: service.connect().routes.count(owner="fpm") > size or time.sleep(1), "the table", 600
        )

        outages, clean = [], True
        ways = {
            "routelet": lambda: service.connect().restart(),
            "systemctl": lambda: service.systemctl("restart"),
        }
        for turn, (name, restart) in enumerate([*ways.items()] * ROUNDS):
            with traffic.start(source, udp(dst="198.18.0.1"), rate=RATE, arrivals="constant", drain=1) as run:
                wait_until(lambda run=run: run.received > RATE, "traffic")
                if turn < len(ways):  # which costs BIRD a CPU for much of the restart
                    bird.announce(*(prefixes[:size] if turn else prefixes[CHANGED:]))
                restart()
                enough = run.received + 6 * RATE  # until after the replay
                wait_until(lambda run=run, enough=enough: run.received > enough, "traffic to resume")
            outages.append(run.wait().lost / RATE)
            print(f"{name} restart: {outages[-1]:.2f} s lost" + ", while routes changed" * (turn < len(ways)))
            if turn < len(ways):
                time.sleep(15)  # for the sweep
                command = (sys.executable, "-m", "routelet", "--socket", service.socket, "audit")
                audit = box.run(*command, "vty", frr.directory, check=False, timeout=600)
                print("audit:", audit.stdout.splitlines()[-1])
                clean &= not audit.returncode
        flaps = frr.json("show bgp neighbors")["10.0.2.2"]["connectionsDropped"]
        print(f"{flaps} flaps")
    return int(max(outages) >= 1 or flaps or not clean)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200_000))

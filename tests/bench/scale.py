"""What the control plane's work costs with many VLANs or rules, against few."""

import statistics
import time

from figures import Figure
from routes import fresh_daemon, new_namespace, seconds_of

from routelet import Rule
from routelet._testbed import wait_until

VLANS = 4000
SETTLE_SECONDS = 100  # by when the addresses of new twins have been announced for the last time


def network(number):
    return f"10.{number >> 8}.{number & 255}"


def twins(bed, count):
    """The seconds to start, to get one more address into the kernel, and to stop."""
    box = new_namespace(bed)
    bed.link(box.at("eth0"), new_namespace(bed).at("eth0"))
    config = 'version = 1\nkernel.twins = true\n[interfaces.trunk]\nport = "af_packet:eth0"\n'
    for n in range(1, count + 1):
        config += f'[interfaces.v{n}]\nparent = "trunk"\nvlan = {n}\naddresses = ["{network(n)}.1/24"]\n'
    started = time.perf_counter()
    daemon = bed.routelet(box, config)
    start = time.perf_counter() - started
    time.sleep(SETTLE_SECONDS * count / VLANS + 1)

    def change(address):
        daemon.router.addresses.add(address, dev="v1")
        wait_until(lambda: f"{address}/" in box.ip("address show dev v1"), "the address")

    changes = [time.sleep(0.3) or seconds_of(change, f"192.0.2.{n}") for n in range(1, 12)]
    return start, statistics.median(changes), seconds_of(daemon.stop)


def linux(bed, count):
    """The seconds that `ip` takes to make as many TAPs with addresses, and to delete them all at once."""
    box = new_namespace(bed)
    lines = "tuntap add v{0} mode tap", "link set v{0} group 7 up", "address add {1}.1/24 dev v{0}"
    commands = [line.format(n, network(n)) for n in range(1, count + 1) for line in lines]
    return seconds_of(
        lambda: box.run("ip", "-batch", "-", stdin="\n".join(commands), timeout=600)
    ), seconds_of(box.ip, "link delete group 7")


def vlans(bed, _load):
    (_, few, _), (start, change, stop), (make, delete) = twins(bed, 10), twins(bed, VLANS), linux(bed, VLANS)
    for name, ours, theirs in [
        ("One change, 4,000 twins over ten", change, few),
        ("Starting 4,000 twins, over `ip`", start, make),
        ("Stopping them, over `ip`", stop, delete),
    ]:
        yield Figure(name, ours / theirs, f"{ours:.3f} against {theirs:.3f} s", at_most=True)


def save(bed, _load):
    def seconds(count):
        with fresh_daemon(bed) as daemon:
            daemon.router.rules.sync(
                Rule(priority=n + 1, src=f"{network(n)}.0/24", table=9) for n in range(count)
            )
            return seconds_of(daemon.router.config.save)

    few, many = seconds(1000), seconds(10_000)
    yield Figure(
        "Saving a rule, among 10,000 over 1,000",
        many / few / 10,
        f"{many:.2f} against {few:.2f} s",
        2,
        at_most=True,
    )

"""Sealed network namespaces with real routers, real FRR and real programs in them. It needs root.

with Testbed() as bed:
    box, host = bed.namespace("r"), bed.namespace("a")
    bed.link(box.at("eth0"), host.at("eth0", "10.0.0.2/24"))
    host.ip("route add default via 10.0.0.1")
    daemon = bed.routelet(box, TOML)  # whose interface has port = "af_packet:eth0"
    frr = bed.frr(box, "ip route 192.0.2.0/24 10.0.0.2", fpm=2620)
    wait_until(lambda: daemon.router.routes.count(owner="fpm"), "FRR's route")
"""

from routelet._testbed.daemon import Daemon
from routelet._testbed.frr import Frr
from routelet._testbed.namespace import End, Namespace
from routelet._testbed.process import Process, TestbedError, wait_until
from routelet._testbed.tcp import transfer
from routelet._testbed.testbed import Testbed, lacking

__all__ = [
    "Daemon", "End", "Frr", "Namespace", "Process", "Testbed", "TestbedError", "lacking",
    "transfer", "wait_until",
]  # fmt: skip

"""A real controller runs a tree of three OpenFlow switches, with four hosts.

It uses ovs-testcontroller, from Debian's openvswitch-testcontroller, and needs no root.
"""

import itertools
import subprocess
import tempfile
from contextlib import ExitStack

from routelet.lab import Lab

with ExitStack() as stack:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = [
        "ovs-testcontroller",
        "--verbose=err",
        f"--unixctl={folder}/control",
        f"punix:{folder}/openflow",
    ]
    controller = stack.enter_context(subprocess.Popen(command))
    stack.callback(controller.terminate)

    lab = stack.enter_context(Lab(clock="real"))
    core, left, right = switches = [lab.router(name) for name in ("core", "left", "right")]
    for port, edge in enumerate((left, right), 1):
        lab.link(core.at(edge.name, openflow_port=port), edge.at("uplink", openflow_port=3))
    hosts = {}
    for number, (edge, port) in enumerate(itertools.product((left, right), (1, 2)), 1):
        host = hosts[f"10.0.0.{number}"] = lab.host(f"h{number}")
        lab.link(edge.at(host.name, openflow_port=port), host.at("eth0", f"10.0.0.{number}/24"))

    for number, switch in enumerate(switches, 1):
        switch.openflow.set(controllers=[f"unix:{folder}/openflow"], datapath_id=number, fail_mode="secure")
    while not all(switch.flows.count() for switch in switches):  # its first flow asks for every other packet
        assert controller.poll() is None
        lab.advance(0.05)

    for source, destination in itertools.permutations(hosts, 2):
        assert any(hosts[source].ping(destination) for _ in range(20))
    print("Every host reaches every other. The core has learned:")
    for flow in core.flows:
        print(" ", flow)

from contextlib import ExitStack

import pytest

from routelet._testbed import wait_until
from routelet.lab import Lab
from support.cli import api_socket, cli, router
from support.controllers import Site

__all__ = ["api_socket", "cli", "router"]


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield (site := Site(stack))
        for log in site.folder.glob("*.log"):
            print(log.read_text()[-8000:])


@pytest.fixture
def net(site):
    """A lab in real time, in which the hosts a and b are on ports 1 and 2 of s, which listens at the site."""
    with Lab(clock="real") as lab:
        s = lab.router("s")
        for number, name in enumerate("ab", 1):
            host = lab.host(name).at("eth0", f"10.0.0.{number}/24", mac=f"02:00:00:00:00:0{number}")
            lab.link(s.at(f"p{number}", openflow_port=number), host)
        wait_until(lambda: s.interfaces.count(carrier=False) == 0, "carrier")
        s.openflow.set(listen=site.address, datapath_id=0x2A, inactivity_probe=600)
        yield lab


@pytest.fixture
def switch(net):
    return net.nodes["s"]

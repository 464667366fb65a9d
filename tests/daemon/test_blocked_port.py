"""A port whose driver blocks while it opens."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from routelet import MachineError, Router
from routelet._testbed import wait_until
from support.api import serving

IMPATIENT = "import routelet._engine.opener as opener; opener.TIMEOUT = 1; import routelet.__main__"


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


@pytest.fixture
def port(fifo):
    return f"vdev:net_pcap0,rx_pcap={fifo}"


@pytest.fixture
def impatient(daemons, monkeypatch):
    command = daemons.command
    monkeypatch.setattr(
        daemons, "command", lambda text: [sys.executable, "-c", IMPATIENT, *command(text)[3:]]
    )
    return daemons


def test_it_times_out_and_other_devices_can_then_be_opened_and_closed(impatient, port):
    impatient.start("")
    with impatient.connect() as r:
        with pytest.raises(MachineError, match="did not open within 1 s") as refusal, r.transaction() as tx:  # noqa: PT012
            tx.interfaces.add("spare")
            tx.interfaces.add("x", port=port)
        assert (refusal.value.field, refusal.value.index, len(r.interfaces)) == ("port", 1, 1)

        def opened():  # which on a busy machine may take more than the second
            with suppress(MachineError):
                r.interfaces.add("x", port="vdev:net_null0,no-rx=1")
                return True

        wait_until(opened, "another device")
        r.interfaces.delete("x")


def test_a_start_fails_by_the_ports_line(impatient, port):
    assert f":3: interfaces.x.port: {port} did not open" in impatient.refusal(
        f'[interfaces.x]\nport = "{port}"'
    )


@pytest.mark.parametrize("way", ["transaction", "apply"])
def test_other_clients_are_served_meanwhile(box, fifo, port, way):
    other = box.start("version = 1\n")
    with serving(other._backend) as socket, Router.connect(socket) as r, ThreadPoolExecutor() as pool:
        if way == "apply":
            blocked = pool.submit(r.config.apply, text=f'version = 1\ninterfaces.x.port = "{port}"')
        else:
            blocked = pool.submit(r.interfaces.add, "x", port=port)
        wait_until(lambda: any(each.name == "open" for each in threading.enumerate()), "the driver")

        other.routes.add("198.51.100.0/24", type="blackhole")

        assert not blocked.done()
        fifo.write_bytes(b"")
        with pytest.raises(MachineError, match="port: DPDK cannot open net_pcap0"):
            blocked.result()

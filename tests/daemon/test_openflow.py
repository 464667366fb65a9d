"""A daemon's OpenFlow channel, through `config apply` and a restart."""

from contextlib import ExitStack

import pytest

from routelet._testbed import wait_until
from routelet._testbed.process import run
from support import controllers as c

PORT = '[interfaces.lan]\nport = "vdev:net_null0,no-rx=1"\nopenflow_port = 1\n'


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield c.Site(stack)


def test_controllers_are_applied_and_find_their_flows_after_a_restart(daemons, site):
    address, accept = site.controller()
    daemons.start(f'{PORT}[openflow]\nlisten = "{site.address}"\n')
    assert site.ofctl("get-frags") == ["normal"]
    file = daemons.directory / "0.toml"
    file.write_text(
        f'{file.read_text()}controllers = ["{address}"]\ndatapath_id = 9\ninactivity_probe = 600\n'
    )
    with daemons.connect() as router:
        router.config.apply(file)
        assert not accept().ask(c.numbered_flow(1))

        router.restart()

        assert (router.flows.count(), router.status().openflow.standalone) == (1, False)
        assert "dl_dst=00:00:00:00:00:01" in str(accept().ask(c.ALL_FLOWS)[-1])
        assert len(site.ofctl("--no-stats dump-flows")) == 1
        status = run(*daemons.command("")[:-2], "status").stdout
        assert f"OpenFlow controller {address}: equal; 3 messages, 0 refused" in status
        router.config.rollback(1)
        wait_until(lambda: not router.flows.count(), "the controller's flows to go with it")


def test_it_does_not_start_without_its_certificate(daemons):
    files = "".join(
        f'{key} = "{daemons.directory}/absent"\n' for key in ("certificate", "private_key", "ca_cert")
    )
    line = daemons.refusal(f'[openflow]\nlisten = "ssl:127.0.0.1"\n{files}')
    assert "openflow.certificate: cannot use" in line

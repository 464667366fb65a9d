"""The `[openflow]` section, by the API, the command line and the configuration."""

import socket
import stat
from pathlib import Path

import pytest

from routelet import ConfigError, InUseError, InvalidError, MachineError, OpenFlow, config
from routelet._testbed import wait_until
from support.controllers import FEATURES, free_port, message


def test_an_address_has_one_spelling():
    given = ["tcp:localhost", " tcp:127.0.0.1:6653", "tcp:[2001:DB8::1]", "tcp:192.0.2.1:6633", "unix:/run/c"]
    assert OpenFlow(controllers=given, datapath_id="0xff").controllers == (
        "tcp:127.0.0.1:6653", "tcp:[2001:db8::1]:6653", "tcp:192.0.2.1:6633", "unix:/run/c",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"listen": "tcp:0.0.0.0:6653"}, "listen: 0.0.0.0 is not a loopback address"),
        ({"listen": "tcp:[::]"}, "listen: :: is not a loopback address"),
        ({"listen": "ptcp:6653"}, "listen: 'ptcp:6653' is not unix:PATH, tcp:ADDRESS"),
        ({"listen": "unix:of.sock"}, "listen: 'of.sock' is not an absolute path"),
        ({"listen": "unix:/" + "x" * 107}, "longer than a socket's 107 bytes"),
        ({"listen": "ssl:0.0.0.0"}, "certificate: is required with an ssl: address"),
        ({"controllers": "tcp:127.0.0.1"}, "controllers: .* is not a list"),
        ({"controllers": ["tcp:2001:db8::1"]}, "with brackets around an IPv6 address"),
        ({"controllers": ["tcp:sdn.example"]}, "controllers: 'sdn.example' is not an IP address"),
        ({"controllers": ["tcp:0.0.0.0"]}, "controllers: 0.0.0.0 is not a unicast address"),
        ({"controllers": ["tcp:127.0.0.1:0"]}, "between 1 and 65535"),
        ({"controllers": ["tcp:127.0.0.1"]}, "datapath_id: is required with controllers"),
        (
            {"controllers": ["unix:/a"], "listen": "unix:/a", "datapath_id": 1},
            "where this switch itself listens",
        ),
        ({"fail_mode": "open"}, "fail_mode: 'open' is not one of standalone, secure"),
        ({"inactivity_probe": 5000}, "inactivity_probe: 5000 is not a number of seconds, from 0.1 to 3600"),
    ],
)
def test_a_bad_setting_is_refused_by_field(fields, complaint):
    with pytest.raises(InvalidError, match=complaint):
        OpenFlow(**fields)


def test_a_socket_is_private_and_goes_with_its_setting(switch, site):
    path = Path(site.address.removeprefix("unix:"))
    caller = site.call()
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    switch.openflow.off()
    assert not path.exists()
    assert [*caller] == []
    assert switch.status().openflow is None


def test_an_address_is_free_as_soon_as_it_is_given_up(switch, site):
    address = f"tcp:127.0.0.1:{free_port()}"
    for each in (address, site.address, address):
        switch.openflow.set(listen=each)
        assert "dpid:000000000000002a" in site.ofctl("show", address=each)[0]


def test_what_cannot_be_opened_refuses_the_whole_change(switch, site):
    before, caller = switch.openflow.get(), site.call()
    good, other = site.certify("good"), site.certify("other")
    (site.folder / "file").write_text("not PEM")
    tls = {"listen": "ssl:127.0.0.1", **good}

    def change(**fields):
        with switch.transaction() as tx:
            tx.routes.add("192.0.2.0/24", type="blackhole")
            tx.openflow.set(**fields)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = f"tcp:127.0.0.1:{taken.getsockname()[1]}"
        for error, complaint, fields in (
            (MachineError, "listen: .* address already in use", {"listen": in_use}),
            (InUseError, "listen: .* is not a socket", {"listen": f"unix:{site.folder}/file"}),
            (MachineError, "listen: .* no namespace absent", {"listen": "tcp:[::1]", "netns": "absent"}),
            (MachineError, "certificate: .* no such file", tls | {"certificate": f"{site.folder}/absent"}),
            (MachineError, "ca_cert: .* not a regular file", tls | {"ca_cert": str(site.folder)}),
            (MachineError, "ca_cert: .* not the PEM", tls | {"ca_cert": f"{site.folder}/file"}),
            (MachineError, "private_key: .* not a pair", tls | {"private_key": other["private_key"]}),
        ):  # fmt: skip
            with pytest.raises(error, match=complaint):
                change(**fields)
    assert (switch.openflow.get(), switch.routes.count(type="blackhole")) == (before, 0)
    assert caller.ask(message(FEATURES))


def test_a_failed_or_reverted_transaction_leaves_the_old_listener(switch, site):
    def move(then=lambda tx: None):
        with switch.transaction(confirm_within=0.2) as tx:
            tx.openflow.set(listen=f"unix:{site.folder}/moved")
            then(tx)

    with pytest.raises(InUseError):  # which is found after the listener has been opened
        move(lambda tx: tx.interfaces.set("p2", openflow_port=1))
    assert not (site.folder / "moved").exists()
    move()
    wait_until(lambda: switch.openflow.get().listen == site.address, "the revert")
    assert site.call().ask(message(FEATURES))
    assert not (site.folder / "moved").exists()


def test_only_a_new_identity_ends_connections(switch, site):
    address, accept = site.controller()
    switch.openflow.set(controllers=[address])
    controller = accept()
    switch.openflow.set(fail_mode="secure", controllers=[site.controller()[0], address], listen=None)
    assert "dpid:000000000000002a" in str(controller.ask(message(FEATURES))[0])

    switch.openflow.set(datapath_id=7)
    assert [*controller] == []
    assert "dpid:0000000000000007" in str(accept().ask(message(FEATURES))[0])


def test_a_lab_opens_the_addresses_of_a_file_only_when_it_is_told_to(net, site):
    text = f'version = 1\n\n[openflow]\nlisten = "unix:{site.folder}/real"\nfail_mode = "secure"\n'
    assert config.loads(text).to_toml() == text
    r = net.router("r", config=config.loads(text))
    assert not (site.folder / "real").exists()
    assert "call openflow.set()" in r.status().warnings[0]
    assert not r.status().openflow.standalone

    r.openflow.set()
    assert site.ofctl("show", address=r.openflow.get().listen)
    assert not r.status().warnings


def test_a_file_is_refused_at_its_line():
    with pytest.raises(ConfigError, match=r":3: openflow\.listen: 192\.0\.2\.1 is not a loopback"):
        config.loads('version = 1\n[openflow]\nlisten = "tcp:192.0.2.1"')


def test_virtual_time_has_no_controllers(lab, site):
    with pytest.raises(InvalidError, match=r'listen: .* needs Lab\(clock="real"\)'):
        lab.router("r").openflow.set(listen=site.address)


def test_the_command_line(cli, router):
    assert cli.fails("openflow set controller tcp:127.0.0.1").startswith("datapath_id: is required")
    assert "did you mean fail-mode" in cli.fails("openflow set fail_mode secure", 2)
    cli("openflow set datapath-id 0x10 fail-mode secure netns mgmt")

    (line,) = cli("openflow set inactivity-probe 0.5 nonetns nocontroller", "openflow")

    assert line == "datapath-id 16 fail-mode secure inactivity-probe 0.5 owner api"
    assert cli("openflow off", "openflow show") == []
    assert cli(f"openflow set {line}", "openflow show") == [line]

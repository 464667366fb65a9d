"""Hosts ping through controllers that know nothing of routelet."""

import pytest

from routelet._testbed import wait_until
from routelet.packet import udp
from support.controllers import PROGRAMS, free_port, is_listening, tls_options

pytestmark = pytest.mark.lab(clock="real")

# Each VLAN has a host on both switches. On the first, the office's may not send to UDP port 69.
FAUCET = """
vlans:
  office: {vid: 100}
  guest: {vid: 200}
acls:
  no_tftp:
    - rule: {dl_type: 0x800, nw_proto: 17, udp_dst: 69, actions: {allow: false}}
    - rule: {actions: {allow: true}}
dps:
  s1:
    dp_id: 1
    hardware: GenericTFM
    interfaces:
      1: {native_vlan: office, acls_in: [no_tftp]}
      2: {native_vlan: guest}
      3: {tagged_vlans: [office, guest]}
  s2:
    dp_id: 2
    hardware: Open vSwitch
    interfaces:
      1: {native_vlan: office}
      2: {native_vlan: guest}
      3: {tagged_vlans: [office, guest]}
"""


def test_ovs_testcontroller_over_tls(net, switch, site):
    authority, port = site.certify("authority"), free_port()
    files = site.certify("controller", authority)
    site.spawn("ovs-testcontroller", *tls_options(files), f"pssl:{port}:127.0.0.1")

    switch.openflow.set(controllers=[f"ssl:127.0.0.1:{port}"], **site.certify("switch"), listen=None)
    wait_until(lambda: "certificate was refused" in str(switch.status().warnings), "a stranger to be refused")
    switch.openflow.set(**site.certify("switch", authority))

    wait_until(lambda: net.nodes["a"].ping("10.0.0.2"), "a ping")
    wait_until(lambda: any(flow.priority for flow in switch.flows.list(owner="controller")), "a learned flow")
    assert switch.status().openflow.controllers[0].refused == 0


@pytest.mark.slow
def test_faucet_with_two_vlans_and_an_acl(lab, site):
    (site.folder / "faucet.yaml").write_text(FAUCET)
    listen = free_port()
    faucet = site.spawn(
        f"PATH={PROGRAMS}",
        f"FAUCET_CONFIG={site.folder}/faucet.yaml",
        *("FAUCET_LOG=STDOUT", "FAUCET_EXCEPTION_LOG=STDOUT"),
        *("FAUCET_PROMETHEUS_ADDR=127.0.0.1", "FAUCET_PROMETHEUS_PORT=0"),
        *(PROGRAMS / "faucet", "--ryu-ofp-listen-host=127.0.0.1", f"--ryu-ofp-tcp-listen-port={listen}"),
    )
    switches = [lab.router(name) for name in ("s1", "s2")]
    lab.link(*(s.at("trunk", openflow_port=3) for s in switches))
    for id, s in enumerate(switches, 1):
        for port, vlan in enumerate(("office", "guest"), 1):
            host = lab.host(f"{vlan}{id}").at(
                "eth0", f"10.0.0.{port}{id}/24", mac=f"02:00:00:00:0{port}:0{id}"
            )
            lab.link(s.at(vlan, openflow_port=port), host)
    faucet.wait_ready(lambda: is_listening(listen), "Faucet")
    for id, s in enumerate(switches, 1):
        s.openflow.set(inactivity_probe=600)  # since Faucet starts afresh on a new connection
        s.openflow.set(controllers=[f"tcp:127.0.0.1:{listen}"], datapath_id=id, fail_mode="secure")
    office1, office2, guest1 = (lab.nodes[name] for name in ("office1", "office2", "guest1"))

    wait_until(lambda: office1.ping("10.0.0.12") and guest1.ping("10.0.0.22"), "pings in each VLAN", 90)
    assert not office1.ping("10.0.0.21", timeout=0.5)
    assert not guest1.ping("10.0.0.12", timeout=0.5)

    (acl,) = wait_until(lambda: switches[0].flows.list(match="udp,udp_dst=69"), "the ACL")
    for dport in (69, 70):
        office1.send(udp(dst="10.0.0.12", dport=dport))
    assert office2.expect(ipproto="udp", timeout=30).dport == 70
    wait_until(lambda: switches[0].flows.list(match=acl.match)[0].packets == 1, "the ACL to count")
    over_the_trunk = "in_port=3,dl_vlan=100,dl_src=02:00:00:00:01:01"
    wait_until(lambda: switches[1].flows.count(match=over_the_trunk), "Faucet to learn a host")
    assert [s.status().openflow.controllers[0].refused for s in switches] == [0, 0]

"""Guests in a VRF reach one server in the main table, and nothing else."""

from routelet.lab import Lab

with Lab() as lab:
    r, guest, servers = lab.router("r"), lab.host("guest"), lab.host("servers")
    r.vrfs.add("guests", table=10)
    lab.link(r.at("wifi", "10.1.0.1/24", vrf="guests"), guest.at("eth0", "10.1.0.2/24"))
    lab.link(r.at("lan", "10.0.0.1/24"), servers.at("eth0", "10.0.0.53/24", "10.0.0.80/24"))

    with r.transaction() as tx:
        tx.routes.add("10.0.0.53/32", dev="lan", vrf="guests")
        tx.routes.add("10.1.0.0/24", dev="wifi")  # the way back, for all of main

    assert guest.ping("10.0.0.53")
    assert not guest.ping("10.0.0.80")
    assert not guest.ping("10.0.0.1")

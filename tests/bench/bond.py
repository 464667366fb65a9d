"""A bond's rate against the plain rate.

Two null devices are its members. Both receive at full load, and flows leave by both, by layer3+4.
preload.c is their LACP partner.
"""

import os
from unittest import mock

from contenders import Routelet
from rates import duel

from routelet._testbed import wait_until

MEMBERS = 2


def bond(bed, load):
    def configure(router):
        for number in range(MEMBERS):
            router.interfaces.add(f"p{number}", port=f"vdev:net_null{number}", master="null")
        wait_until(lambda: all(each.state == "active" for each in router.stats().members.values()), "LACP")
        load.install(router)

    with mock.patch.dict(os.environ, BENCH_LACP="1"):
        ours = Routelet(bed, load.block, configure, link={"type": "bond", "mode": "802.3ad"})
    yield duel(f"{load.name} over a bond of {MEMBERS}, over plain", ours, load.plain(bed), 0.85)

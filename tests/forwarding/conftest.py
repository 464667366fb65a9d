import pytest

from support.families import FAMILIES
from support.rig import Rig


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def ip(request):
    return request.param


@pytest.fixture(params=["sse4", "auto"])
def net(request):
    """lan, with a known host, and wan, with a known gateway that has the far networks behind it."""
    with Rig(simd=request.param) as rig:
        rig.lan = rig.plug(
            "lan", *(f.lan_interface for f in FAMILIES), known=[f.host for f in FAMILIES], mtu=9000
        )
        rig.wan = rig.plug("wan", *(f.wan_interface for f in FAMILIES), known=[f.gateway for f in FAMILIES])
        for family in FAMILIES:
            rig.router.routes.add(family.far_network, via=family.gateway)
        yield rig

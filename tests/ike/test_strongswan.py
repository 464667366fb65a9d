"""The manual's example, with a real strongSwan at each end."""

import pytest

from ike.gateway import gateway
from routelet import ExistsError
from routelet._testbed import wait_until
from support.strongswan import FAR, OURS, PATIENCE, THEIRS
from support.twins import becomes

pytestmark = [pytest.mark.root, pytest.mark.slow]


@pytest.mark.timeout(900)
def test_traffic_brings_up_a_tunnel_that_strongswan_can_count_and_rekey():
    with gateway() as site:
        by_volume = "rekey_packets = 60\nlife_packets = 100000\nrand_packets = 0"
        site.configure(by_volume, ends=("%any", THEIRS), their_ends=(OURS, THEIRS))  # as behind DHCP
        site.await_tunnel()
        site.await_tunnel(6)
        assert site.drops("esp_no_state")
        becomes(lambda: site.router.status().warnings, ())

        def is_counted():
            ours = {state.spi: (state.packets, state.bytes) for state in site.states()}
            theirs = {
                int(child[f"spi-{way}"], 16): (int(child[f"packets-{way}"]), int(child[f"bytes-{way}"]))
                for child in site.charon.children()
                for way in ("in", "out")
            }
            return ours == theirs and sum(packets for packets, _ in ours.values()) >= 4

        wait_until(is_counted, "strongSwan to show the router's counters", PATIENCE)
        site.check_that_no_key_is_shown()

        first = site.spis()
        site.pc.run("ping", "-nqc70", "-i0.01", FAR[4], check=False)
        wait_until(lambda: len(site.spis() - first) >= 2, "a rekey by volume", PATIENCE)
        site.await_tunnel()

        site.charon.run(
            "ip xfrm state add src 192.0.2.1 dst 198.51.100.9 proto esp spi 0x999 mode tunnel if_id 7 "
            f"enc 'cbc(aes)' 0x{'5a' * 16} auth 'hmac(md5)' 0x{'a5' * 16}",
            "ip link add theirs type xfrm dev lo if_id 8",
        )
        assert "site2 drops the packets of the kernel's state 0x00000999" in site.warning("auth: ")
        with pytest.raises(ExistsError, match="xfrm device theirs has if_id 8"):
            site.router.interfaces.add("site3", type="xfrm", if_id=8)
        site.check_that_no_key_is_shown()
        site.check_the_record()

"""More of strongSwan than CI has time for: `./dev test ike`. These tests share one boot."""

import pytest

from ike.gateway import gateway
from routelet._testbed import wait_until
from support.strongswan import BEHIND_NAT, FAR, OURS, PATIENCE, PC, THEIRS

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def booted():
    with gateway() as site:
        yield site


@pytest.fixture
def site(booted):
    yield booted
    print(booted.log()[-2000:], booted.charon.log()[-4000:], booted.router.stats().drops, sep="\n")
    booted.nat(None)
    booted.check_the_record()


def generation(site):
    return max((int(child["uniqueid"]) for child in site.charon.children()), default=0)


@pytest.mark.parametrize(
    "proposal",
    [
        "aes256gcm16-esn",
        "aes128gcm12",
        "chacha20poly1305",
        "aes128-sha1",
        "aes256-sha256-esn",
        "aes192ctr-sha384",
        "aes128-sha512",
    ],
)
def test_each_suite_carries_tcp(site, proposal):
    site.configure(*[f"esp_proposals = {proposal}\nreplay_window = 32"] * 2)
    site.await_tunnel()

    assert site.echoes_tcp(4)
    wait_until(lambda: int(site.charon.children()[0]["bytes-in"]) > 200_000, "the counters", PATIENCE)
    site.check_that_no_key_is_shown()


def test_ipv6_carries_both_families(site):
    site.configure(ends=("2001:db8:a::1", "2001:db8:b::7"))
    site.await_tunnel()

    assert site.echoes_tcp(4)
    assert site.echoes_tcp(6)


def test_narrow_selectors_hold_in_both_directions(site):
    site.configure(f"local_ts = {PC[4]}\nremote_ts = {FAR[4]}[icmp], {FAR[4]}[udp/1024-2047]")
    site.await_tunnel()
    before = site.drops("esp_policy")

    assert not site.pc.ping("10.2.0.1")
    wait_until(lambda: site.drops("esp_policy") > before, "the drop")


BY_VOLUME = "rekey_packets = 100\nlife_packets = 400\nrand_packets = 0"
BY_TIME = "rekey_time = 2s\nlife_time = 20s\nrand_time = 0"


@pytest.mark.parametrize(
    ("ours", "theirs"), [(BY_VOLUME, ""), (BY_TIME, ""), ("", BY_TIME)], ids=["volume", "time", "peer"]
)
def test_ten_rekeys_lose_nothing(site, ours, theirs):
    site.configure(ours, theirs)
    site.await_tunnel()

    with site.lossless_traffic():
        first = generation(site)
        wait_until(lambda: generation(site) >= first + 10, "ten rekeys", PATIENCE)


def test_a_state_ends_at_its_hard_limit(site):
    site.configure("life_packets = 20")
    site.await_tunnel()
    first = site.spis()

    site.pc.run("ping", "-nqc30", "-i0.02", FAR[4], check=False)

    wait_until(lambda: not first & site.spis(), "strongSwan to delete the states", PATIENCE)
    site.await_tunnel()


def test_the_tunnel_follows_a_nat_that_changes_its_mapping(site):
    site.nat(4500)
    site.configure(their_ends=(OURS, BEHIND_NAT))
    site.await_tunnel()
    assert site.echoes_tcp()
    first = site.spis()

    site.nat(41000)

    wait_until(lambda: site.far.ping(PC[4]), "an echo by the new port", PATIENCE)
    assert site.spis() == first
    assert [s.encap_dport for s in site.states() if str(s.dst) == THEIRS] == [41000]
    assert "NAT mappings of" in site.charon.log(), "it was ESP that told strongSwan"


@pytest.mark.parametrize(
    ("lines", "cause", "reason"),
    [
        ("esp_proposals = aes128-md5", "auth: ", "esp_no_state"),
        ("esp_proposals = null-sha256", "enc: ", "esp_no_state"),
        ("copy_df = no", "`nopmtudisc`", "esp_no_state"),
        ("tfc_padding = 1000", "TFC padding", "esp_no_state"),
        ("mark_out = 5", "a mark", "esp_unsupported"),
        ("ipcomp = yes", "several", "esp_unsupported"),
    ],
)
def test_what_is_unsupported_is_dropped_and_named(site, lines, cause, reason):
    site.configure(lines, lines)
    site.charon.run("swanctl --initiate --child net")
    assert "site2 drops the packets of" in site.warning(cause)
    before = site.drops(reason)

    assert not site.pc.ping(FAR[4])

    wait_until(lambda: site.drops(reason) > before, "the drop")
    assert len(site.charon.children()) == 1


def test_an_interface_may_come_after_its_states(site):
    site.configure()
    site.charon.load(site.charon.run("cat /run/router/swanctl.conf").replace("= 7\n", "= 9\n"))
    site.charon.run("swanctl --initiate --child net")
    assert not site.states()

    site.router.interfaces.add("late", type="xfrm", if_id=9)
    site.router.routes.add(f"{FAR[4]}/32", dev="late")

    site.await_tunnel()
    assert {state.if_id for state in site.states()} == {9}
    site.router.interfaces.delete("late")
    wait_until(lambda: not site.states(), "its states to go with it")


def test_the_router_leaves_the_keys_to_a_kernel_device_that_takes_its_if_id(site):
    site.configure()
    site.await_tunnel()

    site.charon.run("ip link add theirs type xfrm dev lo if_id 7")
    assert "site2 takes no keys" in site.warning("xfrm device theirs")
    assert not site.states()
    assert not site.pc.ping(FAR[4])

    site.charon.run("ip link delete theirs")
    site.await_tunnel()


def test_a_restart_keeps_the_states_and_a_crash_forces_a_rekey(site):
    site.configure()
    site.await_tunnel()
    first = site.spis()

    site.restart_router()
    site.await_tunnel()
    assert site.spis() == first

    site.guest.run(f"kill -KILL {site.router.status().pid}")
    site.start_router()
    site.await_tunnel()
    assert len(site.spis()) == 2
    assert not first & site.spis()
    assert "sequence numbers have been lost" in site.log()
    wait_until(lambda: not site.router.status().warnings, "the old states to go", PATIENCE)

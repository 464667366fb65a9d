"""What nft lists is run as the kernel would run it, or else is refused."""

import json

import pytest
from scapy.layers.inet import IP, UDP

from routelet import InvalidError
from support.rig import Rig

SADDR, DPORT = ({"payload": {"protocol": p, "field": f}} for p, f in (("ip", "saddr"), ("udp", "dport")))
DROP, ACCEPT = {"drop": None}, {"accept": None}


@pytest.fixture(scope="module")
def router():
    with Rig() as rig:
        rig.plug("lan", "10.0.1.1/24")
        rig.plug("wan", "10.0.2.1/24", known=["10.0.2.2"])
        yield rig.router


def forwarding(rule):
    return f"table inet t {{\nchain c {{\ntype filter hook forward priority 0\n{rule}\n}}\n}}\n"


def listing(*rules, family="inet", policy="accept", **objects):
    place = {"family": family, "table": "t"}
    items = [
        {"table": {"family": family, "name": "t"}},
        {"chain": place | {"name": "c", "hook": "forward", "policy": policy}},
        *({kind: place | body} for kind, body in objects.items()),
        *({"rule": place | {"chain": "c", "expr": rule}} for rule in rules),
    ]
    return json.dumps({"nftables": items})


def match(left, right):
    return {"match": {"op": "==", "left": left, "right": right}}


def drops(router, sport=2000, dport=5):
    packet = IP(src="10.0.1.2", dst="10.0.2.2") / UDP(sport=sport, dport=dport)
    return "firewall_drop" in str(router.trace(packet, iif="lan"))


@pytest.mark.parametrize(
    "tests",
    [
        "udp dport >= 1 udp dport <= 9",
        "udp dport <= 9 udp sport >= 1024",
        "udp sport 1024-2000 udp dport <= 9",
        "udp sport >= 1024 counter udp dport <= 9 ip ttl 1-64",
    ],
)
def test_bounds_that_nft_lists_faithfully_are_run(router, tests):
    router.firewall.load(text=forwarding(f"{tests} drop"))
    assert (drops(router), drops(router, dport=10)) == (True, False)


@pytest.mark.parametrize("tests", ["udp sport >= 1024 udp dport <= 9", "udp dport < 9 udp sport > 1024"])
def test_bounds_on_two_fields_are_never_run_as_one_range(router, tests):
    try:
        router.firewall.load(text=forwarding(f"{tests} drop"))
    except InvalidError as error:
        refusal = str(error)
    else:  # this nft lists them rightly
        assert (drops(router), drops(router, sport=5), drops(router, dport=10)) == (True, False, False)
        return
    assert "so swap them" in refusal


@pytest.mark.parametrize(
    "text",
    [
        listing(
            [
                {
                    "vmap": {
                        "key": SADDR,
                        "data": {"set": [[{"prefix": {"addr": "0.0.0.0", "len": 0}}, DROP], ["*", ACCEPT]]},
                    }
                }
            ]
        ),
        listing(
            [match(SADDR, "@m"), DROP],
            map={"name": "m", "map": "ipv4_addr", "elem": [["10.0.1.2", "1.1.1.1"]]},
        ),
        listing(
            *([match({"concat": [SADDR, DPORT]}, {"concat": ["10.0.1.2", port]}), DROP] for port in (3, 4, 5))
        ),
    ],
    ids=["an element beats the catch-all", "a map is the set of its keys", "each concatenation is its own"],
)
def test_a_rule_finds_its_element(router, text):
    router.firewall.load(text=text)
    assert drops(router)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (listing(policy="dorp"), "dorp"),
        (listing([DROP], family="ipv4"), "ipv4"),
        (listing(set={"name": ""}), "name"),
        (listing([{"meter": {"name": "", "key": SADDR, "stmt": {"counter": None}}}]), "a meter with no name"),
    ],
    ids=["policy", "family", "set", "meter"],
)
def test_json_that_nft_would_refuse_is_refused(router, text, cause):
    with pytest.raises(InvalidError, match=cause):
        router.firewall.load(text=text)

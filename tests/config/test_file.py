"""Reading, checking, applying and writing a configuration."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from routelet import ConfigError, Router
from routelet._engine.engine import Engine
from routelet.config import Config, load
from routelet.config._check import check

EXAMPLE = """\
version = 1

[dataplane]
icmp_errors_per_second = 50

[fpm]

[interfaces.guest]  # before its parent and its VRF
parent = "lan"
vlan = 20
vrf = "red"

[interfaces.lan]
port = "ring:lan"
addresses = ["10.0.0.1/24", "2001:db8::1/64"]

[interfaces.lo]
addresses = ["10.255.0.1/32"]

[vrfs.red]
table = 10

[tables.isp2]
id = 200

[tables.main]
engine = "trie256"

[[neighbours]]
dst = "10.0.0.9"
dev = "lan"
lladdr = "02:00:00:00:00:09"

[[routes]]
dst = "default"
via = "10.0.0.254"
table = "isp2"

[[routes]]
dst = "198.18.0.0/15"
nexthops = [
    { via = "10.0.0.2", weight = 3 },
    { via = "10.0.0.3" },
]

[[rules]]
priority = 2100
iif = "lan"
dport = "1000-2000"
table = "isp2"
"""

pytestmark = pytest.mark.usefixtures("cli")


def read(content):
    Path("r.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load("r.toml")


def edited(old, new):
    """The example with one change, and how an error at the line marked `# here` begins."""
    assert EXAMPLE.count(old) == 1
    text = EXAMPLE.replace(old, new)
    return text, f"r.toml:{text[: text.index('# here')].count(chr(10)) + 1}: "


@pytest.fixture
def engine():
    with closing(Engine(Config().dataplane, virtual=True)) as engine:
        yield engine


def test_every_section_has_a_default():
    config = read("version = 1")
    assert config == Config()
    assert (config.fpm, config.kernel.twins, config.kernel.export_limit) == (None, False, 10_000)


def test_an_empty_fpm_section_listens_where_zebra_connects():
    fpm = read(EXAMPLE).fpm
    assert (fpm._host, fpm._port, fpm.hold_time) == ("127.0.0.1", 2620, 120)
    assert read('version = 1\nfpm.listen = "[::1]:2621"').fpm._host == "::1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert read(f"\ufeff{EXAMPLE}".replace("\n", "\r\n").encode(encoding)) == read(EXAMPLE)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(encoding):
    assert read(EXAMPLE.encode(encoding)) == read(EXAMPLE)


def test_stray_spaces_change_nothing_or_are_shown_in_the_error():
    assert read(EXAMPLE.replace("\n", " \t\n \xa0").replace(" = ", "\t=  ")) == read(EXAMPLE)
    assert read(EXAMPLE.replace('"10.0.0.254"', '" 10.0.0.254 "')) == read(EXAMPLE)
    with pytest.raises(ConfigError, match=r"rules\[0\]\.iif: 'lan ' is not a name"):
        read(EXAMPLE.replace('iif = "lan"', 'iif = "lan "'))


def test_a_configuration_survives_being_written():
    config = read(
        EXAMPLE + '[interfaces."lan.5"]\nparent = "lan"\nvlan = 5\n[tables.7]\nengine = "dir24_8"\n'
    )
    assert read(config.to_toml()) == config


def test_it_is_applied_in_the_order_of_its_dependencies(engine):
    config = read(EXAMPLE)
    assert check(config) == []
    config._apply(engine)
    router = Router(engine)
    assert router.interfaces.find("guest").vrf == "red"
    assert router.routes.find("0.0.0.0/0", table=200).owner == "config"
    assert router.addresses.find("10.255.0.1/32").dev == "lo"
    assert router.tables.find("main").engine == "trie256"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2 # here", "version: 2 needs a newer routelet"),
        ("version = 1", "version = true # here", "version: True is not a version"),
        ("[dataplane]", "[dataplain] # here", "dataplain: unknown key; did you mean dataplane?"),
        ('iif = "lan"', 'iiff = "lan" # here', "rules[0].iiff: unknown key; did you mean iif?"),
        ('"10.0.0.3" },', '"10.0.0.3", wait = 1 }, # here', "routes[1].nexthops[1].wait: unknown key"),
        ("vlan = 20", "vlan = 2.5 # here", "interfaces.guest.vlan: 2.5 is not a whole number"),
        (
            '["10.255.0.1/32"]',
            '"10.255.0.1/32" # here',
            "interfaces.lo.addresses: '10.255.0.1/32' is not a list",
        ),
        ("[[rules]]\npriority = 2100", "[[rules]] # here", "rules[0].priority: is required"),
        ("[[rules]]", "[rules] # here", "rules: write each one under a heading [[rules]]"),
        ("[interfaces.lo]", "[interfaces.lan.5] # here", "interfaces.lan.5: a name with a dot needs quotes"),
        ("[fpm]", '[fpm]\nlisten = "0.0.0.0:2620" # here', "fpm.listen: 0.0.0.0 is not a loopback address"),
        ("[fpm]", '[fpm]\nlisten = "2620" # here', "fpm.listen: '2620' is not an address and a port"),
        (
            "[fpm]",
            "[metrics]\nlisten = 9100 # here",
            'metrics.listen: 9100 is not an address and a port, such as "127.0.0.1:9100"',
        ),
        ('"1000-2000"', '"dns" # here', "rules[0].dport: 'dns' is not a port such as 53, or a range"),
        ("[fpm]", "[fpm]\nhold_time = -1 # here", "fpm.hold_time: -1 is not a number of seconds"),
        ("[fpm]", '[kernel]\nnetns = "r" # here', "kernel.netns: is for twins; set kernel.twins = true"),
        ("table = 10", 'table = 10\nnetns = "r" # here', "vrfs.red.netns: is for twins"),
        ("[fpm]", '[kernel]\ntwins = "yes" # here', "kernel.twins: 'yes' is neither true nor false"),
        (
            "vlan = 20",
            "vlan = 20\ncarrier = true # here",
            "interfaces.guest.carrier: is reported by the router",
        ),
        ("priority = 2100", "priority = 1\npackets = 1 # here", "rules[0].packets: is reported"),
        ('"default"', '"default"\nowner = "me" # here', "routes[0].owner: is reported"),
        ('dev = "lan"', 'state = "stale" # here', "neighbours[0].state: is reported"),
        (
            '"10.0.0.254"',
            "10.0.0.254 # here",
            "not valid TOML: 'via = 10.0.0.254 # here': text and addresses",
        ),
        ("id = 200", "id = 200\nid = 201 # here", "not valid TOML: 'id = 201 # here': this is given twice"),
    ],
)
def test_a_mistake_is_given_with_its_line(old, new, message):
    text, place = edited(old, new)
    with pytest.raises(ConfigError, match=f"^{re.escape(place + message)}"):
        read(text)


def test_a_missing_version_or_file_is_explained():
    with pytest.raises(
        ConfigError, match=r"^r\.toml: version: is required; begin the file with `version = 1`"
    ):
        read("")
    with pytest.raises(ConfigError, match=r"^cannot read absent\.toml: No such file or directory$"):
        load("absent.toml")


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('"10.0.0.254"', '"192.0.2.9" # here', "routes[0].via"),
        ('"10.0.0.254"', '"10.0.0.1" # here', "routes[0].via"),
        ('"10.0.0.254"\ntable = "isp2"', '"10.0.0.254" # here\nvrf = "red"', "routes[0].via"),
        ('"10.0.0.254"', '"10.0.0.254"\nprefsrc = "10.0.0.7" # here', "routes[0].prefsrc"),
        ('vrf = "red"', 'vrf = "blue" # here', "interfaces.guest.vrf"),
        ('parent = "lan"', 'parent = "wan" # here', "interfaces.guest.parent"),
        ('dev = "lan"', 'dev = "wan" # here', "neighbours[0].dev"),
        ('2000"\ntable = "isp2"', '2000"\ntable = "isp3" # here', "rules[0].table"),
        ("[[rules]]", '[[routes]] # here\ndst = "198.18.0.0/15"\ntype = "throw"\n[[rules]]', "routes[2]"),
        (
            '"10.0.0.254"\ntable = "isp2"',
            '"10.0.0.254"\nvrf = "red"\ntable = "isp2" # here',
            "routes[0].table",
        ),
        ("[tables.main]", "[tables.foo] # here\nid = 254", "tables.foo"),
        ("[vrfs.red]", "[vrfs.lo] # here\ntable = 11\n[vrfs.red]", "vrfs.lo"),
        (
            "[[rules]]",
            '[[rules]]\npriority = 2100\niif = "lan"\ndport = "1000-2000"\ntable = 200\n[[rules]] # here',
            "rules[1]",
        ),
        (
            "[[rules]]",
            '[[routes]]\ndst = "1.0.0.1"\ntype = "local"\ndev = "lo"\ntable = 255\n'
            '[[routes]] # here\ndst = "1.0.0.1"\ntype = "local"\ndev = "lan"\n[[rules]]',
            "routes[3]",
        ),
        (
            "[interfaces.lan]",
            "mtu = 1500 # here\n[interfaces.lan]\nmtu = 1400",
            "interfaces.guest.mtu",
        ),
        ('"2001:db8::1/64"]', '"2001:db8::1/64"] # here\nmtu = 1279', "interfaces.lan.addresses"),
        (
            "[vrfs.red]",
            '[interfaces.low]\nport = "ring:low"\nmtu = 1000\n[interfaces.v]\nparent = "low"\nvlan = 5\n'
            'addresses = ["fd00::1/64"] # here\n[vrfs.red]',
            "interfaces.v.addresses",
        ),
        ('["10.255.0.1/32"]', '["127.0.0.1/8"] # here', "interfaces.lo.addresses"),
        ('["10.255.0.1/32"]', '["10.255.0.1/32", "10.255.0.1/24"] # here', "interfaces.lo.addresses"),
        ('"10.0.0.9"', '"224.0.0.9" # here', "neighbours[0].dst"),
    ],
)
def test_check_refuses_what_the_router_refuses_at_the_same_place(engine, old, new, key):
    text, place = edited(old, new)
    config = read(text)
    with pytest.raises(ConfigError, match=f"^{re.escape(place + key)}"):
        check(config)
    with pytest.raises(ConfigError, match=rf"^r\.toml:\d+: {re.escape(key)}"):
        config._apply(engine)
    assert [interface.name for interface in Router(engine).interfaces] == ["lo"]


def test_check_refuses_a_namespace_that_is_used_twice():
    text, place = edited("table = 10", 'table = 10\nnetns = "r" # here\n[kernel]\ntwins = true\nnetns = "r"')
    with pytest.raises(ConfigError, match=f"^{place}vrfs.red.netns: has the same namespace as kernel.netns"):
        check(read(text))


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ('priority = 2000\niif = "wan"\ntable = "main"', "iif: there is no interface wan"),
        ("priority = 2000\ntable = 99", "table: table 99 is not declared"),
        ("priority = 2000\ngoto = 2001", "goto: no rule has priority 2001"),
        ('priority = 2000\niif = "guest"\ntype = "prohibit"', "priority: VRF red decides for guest first"),
        ('priority = 500\ndport = 53\ntable = "isp2"', "priority: takes packets of VRF red to table isp2"),
    ],
)
def test_check_warns_of_a_doubtful_rule(cli, rule, warning):
    Path("r.toml").write_text(f"{EXAMPLE}[[rules]]\n{rule}\n")
    result = cli.run("config check r.toml")
    assert (result.status, result.out) == (0, "r.toml is valid\n")
    assert f"rules[1].{warning}" in result.err
    assert len(cli.json("config check r.toml")["warnings"]) == 1


@pytest.mark.parametrize(
    ("interfaces", "warning"),
    [
        ('"a.20" = {}', 'is a loopback; for a VLAN, add parent = "a" and vlan = 20'),
        ('b.addresses = ["10.0.1.0/24"]', "10.0.1.0 is not a host's address in 10.0.1.0/24"),
        ('b.addresses = ["10.0.0.1/24"]', "a has 10.0.0.1/24 too"),
        ('lo.addresses = ["10.0.1.0/24"]', None),
        ('b = {}\n"b.20" = {}', None),
        ('b.addresses = ["10.0.1.0/31", "10.0.0.1/32"]', None),
        ('b = {vrf = "red", addresses = ["10.0.0.1/24"]}', None),
    ],
)
def test_check_warns_of_a_doubtful_interface(interfaces, warning):
    start = (
        'version = 1\nvrfs.red.table = 10\n[interfaces]\na = {port = "ring:a", addresses = ["10.0.0.1/24"]}\n'
    )
    assert [each.split(": ", 2)[2] for each in check(read(start + interfaces))] == [warning] * bool(warning)


@pytest.mark.parametrize(
    "way_past",
    [
        "vrfs.red.fallthrough = true",
        'routes = [{dst = "10.0.0.0/8", type = "throw", vrf = "red"}]',
        "[[rules]]\npriority = 900\ndport = 53\ngoto = 2000",
    ],
)
def test_a_rule_behind_a_vrf_is_not_doubted_if_packets_can_reach_it(way_past):
    start = 'version = 1\nvrfs.red.table = 10\ninterfaces.a.vrf = "red"\n'
    assert check(read(f'{start}{way_past}\n[[rules]]\npriority = 2000\niif = "a"\ntype = "prohibit"')) == []


def test_a_gateway_in_another_vrf_is_told_from_one_that_is_nowhere(engine):
    config = read(edited('"10.0.0.254"\ntable = "isp2"', '"10.0.0.254" # here\nvrf = "red"')[0])
    for judge in (check, lambda config: config._apply(engine)):
        with pytest.raises(ConfigError, match=r"10\.0\.0\.254 is on lan, which is in another VRF"):
            judge(config)


def test_check_warns_of_a_gateway_behind_an_interface_that_has_no_port(cli):
    Path("r.toml").write_text(
        'version = 1\ninterfaces.wan.addresses = ["10.0.0.1/30"]\n'
        'routes = [{dst = "default", via = "10.0.0.2"}]'
    )
    assert "routes[0]: wan has no port, so nothing can reach 10.0.0.2" in cli.run("config check r.toml").err


@pytest.mark.parametrize(("netns", "status"), [("", 1), ('kernel.netns = "twins"', 0)])
def test_check_refuses_a_twin_that_needs_the_name_of_a_ports_device(cli, netns, status):
    Path("r.toml").write_text(
        f'version = 1\nkernel.twins = true\n{netns}\ninterfaces.eth1.port = "af_packet:eth1"'
    )
    result = cli.run("config check r.toml")
    assert (result.status, "rename the interface" in result.err) == (status, bool(status))

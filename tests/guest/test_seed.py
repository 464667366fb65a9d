"""The NoCloud seed and appliance.toml, as people and their tools write them."""

import base64
import gzip
from pathlib import Path
from textwrap import dedent

import pytest

from routelet_guest import seed, settings
from routelet_guest.management import network_file
from routelet_guest.settings import Management
from routelet_guest.system import GuestError

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
STATIC = Management("52:54:00:ab:cd:ef", ("192.0.2.10/24",), ("192.0.2.1",), ("192.0.2.53",))


@pytest.fixture
def load(tmp_path):
    def load(user="", meta="instance-id: 7\nlocal-hostname: given\n", network=None, header="#cloud-config\n"):
        files = {"user-data": header + dedent(user), "meta-data": meta, "network-config": network}
        for name, text in files.items():
            if text is not None:
                (tmp_path / name).write_text(dedent(text))
        return seed.load(tmp_path)

    return load


def test_user_data_gives_the_name_the_keys_and_the_files(load):
    loaded = load(f"""
        hostname: edge1
        package_upgrade: true
        ssh_authorized_keys: [{KEY} one]
        users:
          - default
          - {{name: admin, ssh_authorized_keys: [{KEY} two]}}
          - {{name: visitor, ssh_authorized_keys: [{KEY}]}}
        write_files:
          - path: /etc/frr/frr.conf
            content: router bgp 65001
          - {{path: /etc/swanctl/conf.d/site.conf, content: secrets}}
          - path: /data/scripts/hello
            permissions: '0755'
            encoding: gz+b64
            content: {base64.b64encode(gzip.compress(b"#!/bin/sh")).decode()}
    """)

    assert (loaded.instance_id, loaded.hostname, loaded.keys) == ("7", "edge1", [f"{KEY} one", f"{KEY} two"])
    assert loaded.files == {
        Path("/data/frr/frr.conf"): (b"router bgp 65001", 0o644),
        Path("/data/swanctl/conf.d/site.conf"): (b"secrets", 0o644),
        Path("/data/scripts/hello"): (b"#!/bin/sh", 0o755),
    }
    assert loaded.ignored == ["package_upgrade", "the user visitor"]


def test_keys_that_do_nothing_are_named(load):
    network = "{version: 2, ethernets: {eth0: {adresses: [], dhcp4: no}}}"
    assert load("users: [{name: admin, shell: x}]", network=network).ignored == [
        "admin's shell",
        "the NIC's adresses",
    ]


@pytest.mark.parametrize(
    ("user", "password"),
    [
        ("users: [{name: admin, passwd: $6$a$b}]", "$6$a$b"),
        ("users: [{name: admin, hashed_passwd: $6$a$b, lock_passwd: false}]", "$6$a$b"),
        ("users: [{name: admin, plain_text_passwd: sesame}]", "sesame"),
        ("users: [{name: admin, passwd: $6$a$b, lock_passwd: true}]", "*"),
        ("chpasswd: {expire: false, users: [{name: admin, password: sesame, type: text}]}", "sesame"),
        ("chpasswd: {list: ['admin:ses:ame']}", "ses:ame"),
        ("chpasswd:\n  list: |\n    admin:sesame\n", "sesame"),
    ],
)
def test_each_way_to_give_the_password_is_obeyed(load, user, password):
    assert (load(user).password, load(user).ignored) == (password, [])


def test_another_users_password_is_not_admins(load):
    loaded = load("chpasswd: {list: ['root:sesame'], expire: true}")
    assert (loaded.password, loaded.ignored) == (None, ["others' passwords", "chpasswd's expire"])


@pytest.mark.parametrize(
    ("word", "allowed"),
    [("false", False), ("'No'", False), ("0", False), ("True", True), ("unchanged", None)],
)
def test_ssh_pwauth_is_read_as_cloud_init_reads_it(load, word, allowed):
    assert load(f"ssh_pwauth: {word}").ssh_passwords is allowed


def test_empty_user_data_leaves_what_meta_data_says(load):
    loaded = load(header="", meta=f"local-hostname: given\npublic-keys: {KEY}")

    assert (loaded.instance_id, loaded.hostname, loaded.keys) == ("nocloud", "given", [KEY])


@pytest.mark.parametrize(
    "network",
    [
        """
        version: 1
        config:
          - type: physical
            name: eth0
            mac_address: '52:54:00:ab:cd:ef'
            subnets: [{type: static, address: 192.0.2.10, netmask: 255.255.255.0, gateway: 192.0.2.1}]
          - {type: nameserver, address: [192.0.2.53], search: [example.net]}
        """,
        """
        network:
          version: 2
          ethernets:
            first:
              match: {macaddress: '52:54:00:ab:cd:ef'}
              addresses: [192.0.2.10/24]
              routes: [{to: default, via: 192.0.2.1}]
              nameservers: {addresses: [192.0.2.53]}
        """,
    ],
)
def test_either_version_of_network_config_sets_management(load, network):
    assert load(network=network).management == STATIC


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"user": "a: b\n  c: d"}, "user-data:3: mapping values"),
        ({"user": "echo hello", "header": "#!/bin/sh\n"}, "must start with #cloud-config"),
        ({"user": "- a"}, "not a YAML mapping"),
        ({"meta": None}, "meta-data: No such file"),
        ({"user": "hostname: [a]"}, "got `array` - at `hostname`"),
        ({"user": "ssh_authorized_keys: [~/.ssh/id.pub]"}, "is not an SSH public key"),
        ({"user": 'password: "a\\nroot:b"'}, "password: it must be one line"),
        ({"user": "write_files: [{path: /data/../etc/motd}]"}, "is not under /data"),
        ({"user": "write_files: [{path: /data/a, append: true}]"}, "unknown field `append`"),
        ({"user": "write_files: [{path: /data/a, encoding: b64, content: '!'}]"}, "cannot decode /data/a"),
        ({"user": "write_files: [{path: /data/a, permissions: rw}]"}, "the permissions of /data/a"),
        ({"network": "version: 2\nethernets: {a: {addresses: [192.0.2.1]}}"}, "with a prefix length"),
        ({"user": "ssh_pwauth: never"}, "ssh_pwauth: 'never' is neither"),
        ({"user": "chpasswd: {list: ['admin:RANDOM']}"}, "no random passwords"),
        ({"user": "password: 123456"}, "at `password`; put it in quotes"),
        ({"network": "version: 3"}, "network-config: .*version"),
    ],
)
def test_a_bad_seed_is_refused_with_the_reason(load, given, reason):
    with pytest.raises(GuestError, match=reason):
        load(**given)


def test_amending_the_settings_keeps_their_comments_and_their_nic():
    text = settings.amended(settings.TEMPLATE, "edge1", STATIC)
    assert settings.parse(text) == settings.Settings(hostname="edge1", management=STATIC)

    text = settings.amended(text, None, Management())
    assert settings.parse(text) == settings.Settings(hostname="edge1", management=Management(STATIC.nic))
    assert "# in place of DHCP" in text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("version = 2", "at `version`"),
        ("hostname = 'two words'", "hostname: 'two words' is not"),
        ("[management]\nadresses = []", "unknown field `adresses`"),
        ("[management]\nnic = 'eth0'", "neither a PCI address nor a MAC"),
        ("[management]\ndns = '192.0.2.53'", "Expected `array`"),
        ("[management", "line 1|end of document"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(text, reason):
    with pytest.raises(GuestError, match=reason):
        settings.parse(text)


def test_management_uses_dhcp_until_it_has_an_address():
    assert "DHCP=ipv4" in network_file(Management()).split()
    assert {"DHCP=no", "Address=192.0.2.10/24", "Gateway=192.0.2.1", "DNS=192.0.2.53"} < {
        *network_file(STATIC).split()
    }

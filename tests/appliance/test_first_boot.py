"""A router that nobody has provisioned is a working one, and only its console lets anybody in."""

from routelet._testbed import wait_until
from support.appliance import PATIENCE, Guest, Nic

PROMPT = "admin@routelet:~$ "


def test_a_bad_seed_is_explained_and_the_console_is_the_only_way_in(testbed):
    lan = testbed.namespace("lan")
    seed = {"network-config": "version: 2\nethernets: {eth0: {addresses: [10.0.2.15]}}"}
    guest = Guest(testbed, user_data={"hostname": "edge1"}, seed=seed, nics=[Nic(lan, "eth0", "10.0.0.2/24")])

    def answer(command):
        guest.type(f"{command}\n")
        return guest.expect(PROMPT)

    greeting = guest.expect("routelet login: ")
    assert "seed was not applied: network-config: addresses: '10.0.2.15' is not" in greeting
    assert "Log in as admin, with no password" in greeting
    assert "routelet config save" in answer("admin")
    assert "Permission denied" in guest.run("true", check=False).stderr

    answer("systemctl is-system-running --wait; until /usr/lib/routelet/health; do sleep 1; done")
    answer("routelet addr add 10.0.0.1/24 dev eth1")
    wait_until(lambda: lan.ping("10.0.0.1"), "the router's answer", PATIENCE)

    answer("echo admin:sesame | sudo chpasswd; until sudo test -s /data/state/password; do sleep 1; done")
    fingerprint = answer("cat /data/ssh/ssh_host_ed25519_key.pub").split()[-1]
    guest.monitor("system_reset")
    assert "no password" not in guest.expect("routelet login: ")
    guest.type("admin\n")
    guest.expect("Password: ")
    answer("sesame")
    assert fingerprint in answer("ssh-keyscan localhost")

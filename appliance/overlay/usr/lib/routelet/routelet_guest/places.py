"""Where things are. Every later release must read what is under /data, so those paths never change."""

from pathlib import Path

DATA = Path("/data")
SETTINGS = DATA / "appliance.toml"
ROUTER_FILE = DATA / "routelet/routelet.toml"
OPTIONAL_SERVICES = {name: DATA / f"routelet/{name}.conf" for name in ("dhcpcd", "dnsmasq")}
FRR_FILE = DATA / "frr/frr.conf"
SWANCTL = DATA / "swanctl"
SCRIPTS = DATA / "scripts"
HOST_KEYS = DATA / "ssh"
SSH_PASSWORDS = HOST_KEYS / "passwords.conf"  # which sshd includes
HOME = DATA / "home/admin"
AUTHORIZED_KEYS = HOME / ".ssh/authorized_keys"

STATE = DATA / "state"  # what programs write, and people need not
ROUTER_STATE = STATE / "routelet"
LAST_GOOD_ROUTER_FILE = ROUTER_STATE / "last-good.toml"
SCRIPT_STATE = STATE / "scripts"
LAST_GOOD_SETTINGS = STATE / "last-good/appliance.toml"
LAST_GOOD_FRR = STATE / "last-good/frr.conf"
INSTANCE_ID = STATE / "instance-id"
SEEDED_ROUTER_FILE = STATE / "seeded-routelet.toml"  # until it has been completed for the machine
PASSWORD = STATE / "password"

RUN = Path("/run/routelet-guest")
DATA_PROBLEM = Path("/run/routelet-boot/problem")
FRR_DEFAULTS = Path("/usr/share/routelet/frr")
SWANCTL_DEFAULTS = Path("/usr/share/routelet/swanctl")
DPDK_DEVICES = Path("/usr/share/routelet/dpdk-devices.json")

USER = "admin"
LOCKED = "*"  # a hash that no password has. With "!", sshd would refuse keys too.
NAMESPACE = "router"
MANAGEMENT = "mgmt"

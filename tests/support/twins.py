"""A router with kernel twins between two Linux hosts: a on `lan` and b on `wan`."""

from routelet._testbed import TestbedError, wait_until

PROTOCOL = "82"

CONFIG = """
version = 1

[kernel]
twins = true
{kernel}

[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24", "2001:db8::1/64"]

[interfaces.wan]
port = "af_packet:eth1"
addresses = ["192.0.2.1/24", "2001:db8:1::1/64"]
{rest}
"""


class Net:
    def __init__(self, testbed):
        self.testbed = testbed
        self.box, self.a, self.b = map(testbed.namespace, "rab")
        testbed.link(self.box.at("eth0"), self.a.at("eth0", "10.0.0.2/24", "2001:db8::2/64"))
        testbed.link(self.box.at("eth1"), self.b.at("eth0", "192.0.2.2/24", "2001:db8:1::2/64"))
        self.a.ip("route add default via 10.0.0.1", "route add default via 2001:db8::1")
        self.b.ip("route add default via 192.0.2.1", "route add default via 2001:db8:1::1")

    def start(self, rest="", *, kernel=""):
        """`rest` continues `[interfaces.wan]`, and may go on to other sections."""
        self.daemon = self.testbed.routelet(self.box, CONFIG.format(kernel=kernel, rest=rest))
        self.router = self.daemon.router
        return self.router

    def warning(self, words):
        """Waits for the status to have a warning with these words."""
        return wait_until(lambda: next((w for w in self.warnings() if words in w), None), f"{words!r}")

    def warnings(self):
        return self.router.status().warnings


def becomes(read, expected):
    """Waits for `read()` to give `expected`, and otherwise fails with the difference."""
    try:
        wait_until(lambda: read() == expected, "the expected value")
    except TestbedError:
        assert read() == expected


def link(namespace, name):
    return next((each for each in namespace.ip_json("link") if each["ifname"] == name), {})


def addresses(namespace, name):
    found = [each for each in namespace.ip_json("address") if each["ifname"] == name]
    return {f"{entry['local']}/{entry['prefixlen']}" for each in found for entry in each["addr_info"]}


def lines(namespace, *commands):
    """The output of `ip`, a line for each object, with single spaces."""
    output = namespace.ip(*(f"-oneline {command}" for command in commands))
    return [" ".join(line.replace("\\", " ").split()) for line in output.splitlines()]


def exported_routes(namespace):
    show = f"route show table all protocol {PROTOCOL}"
    return {line.removesuffix(" pref medium") for line in lines(namespace, f"-4 {show}", f"-6 {show}")}

"""routelet and strongSwan on Debian's kernel, since the machine's may hold no ESP state.

They share the guest of the other site, in a namespace of their own. Routes stand in for BGP.
"""

import re
import sys
from contextlib import contextmanager, suppress

from routelet import Router, RouterError
from routelet._testbed import wait_until
from support.strongswan import EXAMPLE, OURS, PATIENCE, PC, THEIRS, Sites, Strongswan, swanctl_conf, write
from support.testbed import Testbed

PROXY = ("systemd-socket-activate", "--listen={}", "/lib/systemd/systemd-socket-proxyd")
ROUTES = """
[[routes]]
dst = "10.2.0.0/24"
dev = "site2"

[[routes]]
dst = "2001:db8:2::/64"
dev = "site2"

[[routes]]
dst = "2001:db8:b::/64"
via = "2001:db8:a::2"
"""


class Gateway(Sites):
    def __init__(self, testbed):
        super().__init__(testbed, "lan", "isp1", "api", memory=1024)
        self.plug("lan", self.pc, f"{PC[4]}/24", f"{PC[6]}/64")
        self.plug("isp1", self.internet, "192.0.2.2/24", "2001:db8:a::2/64")
        self.start()
        self.charon = Strongswan(self.guest, "router")
        text = (EXAMPLE / "router.toml").read_text().replace("[fpm]\n", "")
        text = text.replace("twins = true", 'twins = true\nnetns = "router"')
        text = text.replace("eth2", "eth3").replace("eth1", "eth2")
        write(self.guest, "/run/router.toml", text.replace('2.1/24"', '2.1/24", "2001:db8:a::1/64"') + ROUTES)

        # The API comes to us, since an emulated `routelet` command takes seconds.
        self._socket = self.host.directory / "api.sock"
        self.host.ip("address add 10.9.0.1/30 dev api")
        self.host.spawn(*(word.format(self._socket) for word in PROXY), "10.9.0.2:9")
        self.guest.run(
            "ip address add 10.9.0.2/30 dev eth4 && ip link set eth4 up",
            f"{' '.join(PROXY).format('10.9.0.2:9')} /run/routelet/api.sock >/dev/null 2>&1 &",
        )
        self.start_router()

    def start_router(self):
        starts = self.log().count("ready,")
        self.guest.run(f"{sys.executable} -m routelet run /run/router.toml >>/run/router.log 2>&1 &")
        self._await_router(starts)

    def restart_router(self):
        starts = self.log().count("ready,")
        self.guest.run(f"kill -USR2 {self.router.status().pid}")
        self._await_router(starts)

    def _await_router(self, starts):
        def is_ready():
            return self.guest.run("sleep 1; cat /run/router.log").count("ready,") > starts

        wait_until(is_ready, "routelet to start", 3 * PATIENCE)
        self.close()
        self.router = Router.connect(self._socket, timeout=PATIENCE)

    def close(self):
        with suppress(AttributeError, RouterError):
            self.router.close()

    def log(self):
        return self.guest.run("touch /run/router.log; cat /run/router.log")

    def configure(self, ours="", theirs="", *, ends=(OURS, THEIRS), their_ends=None):
        """Ends any tunnel, and gives each end these lines for the child. MOBIKE is on, as by default."""
        self.linux.load(swanctl_conf(child=theirs, ike="mobike = yes", ends=their_ends or ends, is_peer=True))
        self.charon.load(swanctl_conf(child=ours, ike="mobike = yes", ends=ends))
        old = self.spis()
        for each in (self.charon, self.linux):
            each.run("swanctl --terminate --ike site2 --force", check=False)
        wait_until(lambda: not old & self.spis(), "the old states to go", PATIENCE)

    def spis(self):
        return {state.spi for state in self.states()}

    def states(self):
        return self.router.xfrm.states.list(owner="kernel")

    def warning(self, words):
        def found():
            return next((each for each in self.router.status().warnings if words in each), None)

        return wait_until(found, f"a warning with {words!r}", PATIENCE)

    def drops(self, reason):
        return self.router.stats().drops.get(reason, 0)

    def check_that_no_key_is_shown(self):
        keys = re.findall(r"0x([0-9a-f]{32})", self.charon.run("ip xfrm state"))
        shown = self.log() + repr((self.router.status(), self.states(), [s.to_dict() for s in self.states()]))
        assert keys
        assert not any(key in shown or repr(bytes.fromhex(key))[2:-1] in shown for key in keys)


@contextmanager
def gateway():
    with Testbed() as testbed:
        site = Gateway(testbed)
        try:
            yield site
        finally:
            site.close()
            print(site.log(), site.charon.log()[-6000:], sep="\n")

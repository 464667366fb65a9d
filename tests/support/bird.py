"""BIRD as a BGP peer that announces what it is told to."""

import os
from pathlib import Path

import pytest

from routelet._testbed.process import run

LOCAL_AS, PEER_AS = 65001, 65002
NEEDS_BIRD = pytest.mark.skipif(not (os.getenv("CI") or Path("/usr/sbin/bird").exists()), reason="needs BIRD")


class Bird:
    """Has one session for each `(own address, neighbour)` pair, each carrying that pair's family."""

    def __init__(self, namespace, sessions, prefixes=()):
        self._sessions = sessions
        self._config, self._control = namespace.directory / "bird.conf", namespace.directory / "bird.ctl"
        self._write(prefixes)
        self.process = namespace.spawn("bird", "-f", "-c", self._config, "-s", self._control)
        self.process.wait_ready(self._control.exists, "bird")

    def announce(self, *prefixes):
        """Announces these, and withdraws any others."""
        self._write(prefixes)
        assert "Reconfig" in self.command("configure")

    def command(self, words):
        return run("birdc", "-s", self._control, *words.split()).stdout

    def _write(self, prefixes):
        draft = self._config.with_suffix(".new")  # BIRD opens its socket before it reads its first file
        with draft.open("w") as file:
            file.write(f"log stderr all; router id {self._sessions[0][0]}; protocol device {{}}\n")
            for own, neighbour in self._sessions:
                family = "ipv6" if ":" in own else "ipv4"
                file.write(f"protocol static static_{family} {{ {family};\n")
                file.writelines(f"route {p} blackhole;\n" for p in prefixes if (":" in p) == (":" in own))
                file.write(f"""}}
                    protocol bgp bgp_{family} {{
                        local {own} as {PEER_AS}; neighbor {neighbour} as {LOCAL_AS};
                        connect delay time 1; connect retry time 2; error wait time 1, 2;
                        {family} {{ import none; export all; }};
                    }}
                """)
        draft.replace(self._config)


def peer(namespace, addresses, prefixes=()):
    """A BIRD at each of `addresses`, whose neighbour is host 1 of that network."""
    return Bird(namespace, [(address, address[:-1] + "1") for address in addresses], prefixes)


def frr_peering(*neighbours):
    """The frr.conf that accepts every route from these peers."""
    six = [neighbour for neighbour in neighbours if ":" in neighbour]
    return "\n".join(
        [
            f"router bgp {LOCAL_AS}",
            " no bgp ebgp-requires-policy",
            *(f" neighbor {neighbour} remote-as {PEER_AS}" for neighbour in neighbours),
            " address-family ipv6 unicast",
            *(f"  neighbor {neighbour} activate" for neighbour in six),
            " exit-address-family",
            "exit",
        ]
    )

"""The twins' sysctls: those that a new twin starts with, and those of the operator's that bear on transit.

The functions work in the calling thread's namespace.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from routelet._daemon.kernel.findings import Findings
from routelet._engine.state import TwinSettings
from routelet.model import Interface

_INITIAL = {
    (4, "promote_secondaries"): 1,
    (4, "ignore_routes_with_linkdown"): 1,
    (4, "arp_announce"): 2,  # or a request could tell hosts that a macvlan's address is at its parent
    (6, "accept_ra"): 0,  # or a neighbour's advertisement would make a default route, which we would import
    (6, "accept_dad"): 0,  # the data plane does that
    (6, "addr_gen_mode"): 1,  # none, since the link-local address is the router's
    (6, "keep_addr_on_down"): 1,
    (6, "ignore_routes_with_linkdown"): 1,
    (6, "disable_ipv6"): 0,
}
_ACCEPT_RA_ALWAYS = 2  # never a default, so somebody chose it

# IPv4 settings that let more through: how a device's value joins that of `all`, and what they admit.
_WIDENING = {
    "accept_local": (max, "packets from the router's own addresses"),
    "route_localnet": (max, "packets to or from 127.0.0.0/8"),
    "bc_forwarding": (min, "directed broadcasts"),
    "accept_source_route": (min, "source-routed packets"),
}
_ECHO_SWITCHES = ("ipv4/icmp_echo_ignore_all", "ipv6/icmp/echo_ignore_all")
_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


def _path(version: int, scope: str, key: str) -> str:
    return f"/proc/sys/net/ipv{version}/conf/{scope}/{key}"


def _read(version: int, scope: str, key: str) -> int | None:
    """None if the device has gone, or has no IPv6."""
    try:
        with open(_path(version, scope, key), "rb", buffering=0) as file:  # noqa: PTH123 (which costs twice as much)
            return int(file.read(32))
    except FileNotFoundError:
        return None


def initialise(name: str, warnings: list[str], *, only: int | None) -> None:
    """`only` is an IP version."""
    for (version, key), value in _INITIAL.items():
        present = _read(version, name, key) if only in (None, version) else None
        try:
            if present not in (None, value) and (key, present) != ("accept_ra", _ACCEPT_RA_ALWAYS):
                Path(_path(version, name, key)).write_text(str(value))
        except FileNotFoundError:
            pass  # the device has gone since it was read
        except OSError as error:
            warnings.append(f"cannot set {_path(version, name, key)} to {value}: {error.strerror}")


def _multicast() -> dict[str, set[bytes]]:
    """The groups that programs have joined, by device. No notice tells of them."""
    groups = defaultdict(set)
    for line in Path("/proc/thread-self/net/dev_mcast").read_text(errors="replace").splitlines():
        _, name, _, _, address = line.split()
        groups[name].add(bytes.fromhex(address))
    return groups


def read(
    twins: Iterable[Interface], interfaces: Mapping[str, Interface], findings: Findings, notable: set[str]
) -> dict[str, TwinSettings]:
    common = functools.cache(lambda version, key: _read(version, "all", key) or 0)
    settings, joined = {}, functools.cache(_multicast)
    for switch in (Path("/proc/sys/net", key) for key in _ECHO_SWITCHES):
        if switch.exists() and int(switch.read_bytes()):
            findings.warnings.append(
                f"{switch.name} is set, but the data plane answers echo; set dataplane.echo_per_second to 0"
            )
    for twin in twins:
        with findings.noting(twin.name, notable):
            settings[twin.name] = _read_twin(twin, common, findings)
        under = twin._stack(interfaces)[-1]
        if under._is_device or under._type.has_members:
            settings[twin.name] = settings[twin.name]._replace(multicast=frozenset(joined()[twin.name]))
    return settings


def _read_twin(twin: Interface, common: Callable[[int, str], int], findings: Findings) -> TwinSettings:
    def both(key: str) -> tuple[int, int]:
        return _read(4, twin.name, key) or 0, common(4, key)

    forwarding = both("forwarding")
    if forwarding == (0, 1):
        findings.divert("its sysctl forwarding is 0", family="inet", iif=twin.name)
    lacks_ip6 = bool(_read(6, twin.name, "disable_ipv6"))
    if lacks_ip6 and not twin._is_macvlan:
        findings.divert_device("its sysctl disable_ipv6 is 1", twin.name, family="inet6")
    for key, (join, packets) in _WIDENING.items():
        # keepalived sets accept_local on its macvlans, for advertisements, which the kernel does judge.
        if join(both(key)) and not (twin._is_macvlan and key == "accept_local"):
            findings.warnings.append(f"{key} is set on {twin.name}, but the data plane forwards no {packets}")
    if not max(both("ignore_routes_with_linkdown")) and not twin._is_macvlan:
        findings.warnings.append(
            f"ignore_routes_with_linkdown is 0 on {twin.name}, but the data plane passes over a route "
            "with no carrier; add a blackhole of a higher metric to keep its packets from a wider one"
        )
    if not forwarding[0] and max(both("proxy_arp")):
        findings.warnings.append(f"proxy_arp on {twin.name} does nothing until {_FORWARDING[4]} is 1")
    mtu6 = _read(6, twin.name, "mtu") or 0
    return TwinSettings(
        rp_filter=min(max(both("rp_filter")), 2),
        mtu6=mtu6 if mtu6 < (twin.mtu or 0) else 0,
        answers_arp=any((*both("arp_ignore"), *both("arp_filter"))),
        lacks_ip6=lacks_ip6 and twin._is_macvlan,
    )


def forwarding_warnings(slow: Iterable[int], management: dict[int, str]) -> Iterator[str]:
    """`slow` has the IP versions that use the slow path, and `management` a routed device for any version."""
    for version in sorted(slow):
        if not _read(version, "all", "forwarding"):
            yield f"the kernel drops the slow path's IPv{version} packets; set {_FORWARDING[version]} to 1"
        elif device := management.get(version):
            yield (
                f"{_FORWARDING[version]} lets the kernel forward the slow path's packets to the management "
                f"device {device}, unless a forward chain drops them; kernel.netns keeps the two apart"
            )

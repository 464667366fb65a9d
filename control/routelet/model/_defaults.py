"""What every router starts with, and how it ranks routes that nothing else tells apart."""

from ipaddress import IPv4Address

from routelet.model._rule import Rule

SYSTEM = "system"
# Their objects mirror something else, so only a change that names the owner touches them.
MIRRORING_OWNERS = (SYSTEM, "fpm", "kernel")
# Among equal metrics the earlier owner wins. Scripts' own names come between the two groups.
OWNERS_FIRST = (SYSTEM, "fpm")
OWNERS_LAST = ("api", "config", "kernel")

EXPORT_PROTOCOL = 82  # marks all that the router copies to the kernel; iproute2 has no name for it
FRR_METRIC = 20  # as zebra gives its routes in Linux
MANAGEMENT_METRIC = 0xFFFF_FFFF  # so that the router's own route for the same prefix wins
VRF_DEFAULT_METRIC = 4278198272  # as in FRR and Linux's VRF guide, and every real route beats it

DEFAULT_RULES = (
    Rule(priority=0, table="local", owner=SYSTEM),
    Rule(priority=32766, table="main", owner=SYSTEM),
    Rule(priority=32767, family="inet", table="default", owner=SYSTEM),
)
VRF_RULE = Rule(priority=1000, l3mdev=True, owner=SYSTEM)  # while a VRF exists

# What zebra before 10.6 sends, inline, for an IPv4 route's IPv6 gateway.
STAND_IN_GATEWAY = IPv4Address("169.254.0.1")

FRR_PROTOCOLS = frozenset((11, 42, *range(186, 199)))  # of its routes: zebra, babel, and bgp to srte

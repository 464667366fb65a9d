"""The table that the soak's peer announces. No packet is ever sent to it."""

import socket
from contextlib import suppress
from ipaddress import ip_network

from routelet._cli.bench.table import FULL_SIZE, synthetic_table
from routelet._protocol.batch import RECORD
from routelet.traffic._prefixes import prefixes_of

# The soak's own networks, and those that BGP refuses.
_KEPT_CLEAR = "0.0.0.0/8 10.0.0.0/16 127.0.0.0/8 169.254.0.0/16 198.18.0.0/15 224.0.0.0/3"
_KEPT_CLEAR += " 2001:2::/48 2001:db8::/32 fe80::/10 ff00::/8"
_FAMILIES = {4: (socket.AF_INET, 32), 6: (socket.AF_INET6, 128)}


def _synthetic(version, size):
    count = size * FULL_SIZE[version] // sum(FULL_SIZE.values())
    records = RECORD.iter_unpack(synthetic_table(version, count))
    return [(address[: _FAMILIES[version][1] // 8], length) for address, _, length, _ in records]


def _from_file(version, path):
    with suppress(ValueError):  # it has none of this family
        return prefixes_of(path, version)
    return []


def prefixes(source):
    """As text. `source` is a route file's path, or the size of a synthetic table."""
    kept = {}
    for version, (family, bits) in _FAMILIES.items():
        networks = (network for network in map(ip_network, _KEPT_CLEAR.split()) if network.version == version)
        clear = [(int(network[0]), int(network[-1])) for network in networks]
        for address, length in (_synthetic if isinstance(source, int) else _from_file)(version, source):
            first = int.from_bytes(address)
            last = first | (1 << bits - length) - 1
            if not any(first <= end and start <= last for start, end in clear):
                kept[f"{socket.inet_ntop(family, address)}/{length}"] = None
    return [*kept]

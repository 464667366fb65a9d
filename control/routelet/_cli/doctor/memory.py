"""The huge pages that a start asks for. The numbers are those of base/pool.c and port/device.c."""

from collections import Counter
from collections.abc import Mapping

from routelet._cli.doctor.facts import ports
from routelet.config import Config

_PLAIN, _JUMBO = 2752, 10816  # bytes for each buffer, with its headers
_LARGEST_PLAIN_MTU = 2022
_SHARERS, _SPARE = 8, 8191
_BESIDE_BUFFERS = 1.05  # rings, descriptors, and what is left over at the end of each page
_BASE_MIB = 8


def pools(config: Config, nodes: Mapping[str, int]) -> list[tuple[int, int]]:
    """Each pool's buffers and their size, if every device has as many queues as routelet can use."""
    workers = config.dataplane.workers or len(config.dataplane.cpus) or 1
    claim = workers * (1024 + 512 + 512) + 512  # receive and transmit rings, caches, and the priority queue
    jumbo = {each.name for each in config.interfaces if (each.mtu or 0) > _LARGEST_PLAIN_MTU}
    devices = [each.name for each, _, _ in ports(config, "pci", "memif", "vdev")]
    # A device opens with plain buffers, and takes others when its MTU is set.
    sharers = Counter((nodes.get(name), _PLAIN) for name in devices)
    sharers.update((nodes.get(name), _JUMBO) for name in devices if name in jumbo)
    return [
        (16383, _PLAIN),
        *[(4095, _JUMBO)] * bool(jumbo),
        *(
            (claim * _SHARERS + _SPARE, size)
            for (_, size), n in sharers.items()
            for _ in range(0, n, _SHARERS)
        ),
        *[(2048 + _SPARE, _PLAIN)] * len(ports(config, "af_xdp")),
    ]


def mebibytes_needed(config: Config, nodes: Mapping[str, int]) -> int:
    buffers = sum(count * size for count, size in pools(config, nodes))
    return _BASE_MIB + 2 * (int(buffers * _BESIDE_BUFFERS) >> 21)

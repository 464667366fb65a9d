"""The numbers that iproute2 has names for."""

TABLE_DEFAULT, TABLE_MAIN, TABLE_LOCAL = 253, 254, 255
TABLES = {"default": TABLE_DEFAULT, "main": TABLE_MAIN, "local": TABLE_LOCAL}

ROUTE_PROTOCOLS = {
    "unspec": 0, "redirect": 1, "kernel": 2, "boot": 3, "static": 4, "ra": 9, "zebra": 11, "bird": 12,
    "dhcp": 16, "keepalived": 18, "babel": 42, "bgp": 186, "isis": 187, "ospf": 188, "rip": 189,
    "ripng": 190, "nhrp": 191, "eigrp": 192, "ldp": 193, "sharp": 194, "pbr": 195, "frr-static": 196,
    "openfabric": 197,
}  # fmt: skip

IP_PROTOCOLS = {
    "icmp": 1, "igmp": 2, "ipencap": 4, "tcp": 6, "udp": 17, "dccp": 33, "ipv6": 41, "rsvp": 46, "gre": 47,
    "esp": 50, "ah": 51, "ipv6-icmp": 58, "eigrp": 88, "ospf": 89, "pim": 103, "vrrp": 112, "l2tp": 115,
    "sctp": 132, "udplite": 136,
}  # fmt: skip

DSCP = {
    "default": 0, "le": 1, "ef": 46,
    **{f"cs{n}": 8 * n for n in range(8)},
    **{f"af{n}{drop}": 8 * n + 2 * drop for n in range(1, 5) for drop in range(1, 4)},
}  # fmt: skip


def number_of(value: str | int, names: dict[str, int]) -> int:
    return names[value] if isinstance(value, str) else value


def name_of(number: int, names: dict[str, int]) -> str | int:
    return next((name for name, known in names.items() if known == number), number)

"""The tunnels' types of interface."""

from routelet.model import Interface, InvalidError
from routelet.model._link_type import LinkType


def _check(tunnel: Interface) -> None:
    for key in ("local", "remote"):
        if (end := getattr(tunnel, key)).version != 4 or end.is_loopback:
            raise InvalidError(
                f"an ipip tunnel's ends are IPv4 addresses outside 127/8, and {end} is not", key
            )
    if tunnel.local == tunnel.remote:
        raise InvalidError("is the same as local", "remote")


LINK_TYPES = {
    "ipip": LinkType(
        noun="an ipip tunnel",
        native="ipip",
        settings=lambda link: link.local.packed + link.remote.packed + bytes([link.ttl or 0]),
        fields=("local", "remote", "ttl"),
        check=_check,
        required={"local": "`local ADDRESS`", "remote": "`remote ADDRESS`"},
        words={"local": "local", "remote": "remote", "ttl": "ttl hoplimit hlim"},
        usage="local ADDRESS remote ADDRESS [ttl N|inherit]",
        unique=("local", "remote"),
        claim="ends",
        clash="{0.name} runs from {0.local} to {0.remote}",
        twin="tun",
        mtu=1480,
        flags="POINTOPOINT,NOARP",
        details=lambda link: [
            f"link/ipip {link.local} peer {link.remote}",
            f"ipip ttl {link.ttl or 'inherit'}",
        ],
    )
}

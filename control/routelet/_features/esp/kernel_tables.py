"""A copy of the kernel's states, policies and xfrm devices, which its notices keep up to date."""

import contextlib
import errno
import socket
import struct

from pyroute2.netlink.rtnl import RTM_GETLINK

from routelet._daemon.kernel.netlink import HEADER, Netlink, Request, attributes, read_notices, text
from routelet._daemon.kernel.xfrm import NETLINK_XFRM
from routelet._features.esp import kernel_messages as xfrm
from routelet._features.esp.kernel_messages import KernelPolicy, KernelState

_XFRM_GROUPS = (2, 3, 4, 7)  # expiries, states, policies and migrations
_LINK_GROUP = 1
_SO_RCVBUFFORCE, _NOTICE_BYTES = 33, 4 << 20
_IFINFOMSG_SIZE = 16
_IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_INFO_KIND, _IFLA_INFO_DATA, _IFLA_XFRM_IF_ID = 3, 18, 1, 2, 2
_KIND = b"xfrm\0"
_FORWARD = 2  # the last direction; those of single sockets follow
_MOST_ROUNDS = 8


def devices(netlink: Netlink) -> dict[int, str]:
    """The names of the kernel's xfrm devices, by `if_id`."""
    only = struct.pack("=4H5s3x", 16, _IFLA_LINKINFO, 9, _IFLA_INFO_KIND, _KIND)
    found = {}
    # The kernel ignores the filter unless it has loaded that driver.
    for raw in netlink.dump_raw(RTM_GETLINK, bytes(_IFINFOMSG_SIZE) + only):
        if _KIND in raw:
            link = dict(attributes(raw[HEADER.size + _IFINFOMSG_SIZE :]))
            info = dict(attributes(link.get(_IFLA_LINKINFO, b"")))
            if info.get(_IFLA_INFO_KIND) == _KIND:
                if_id = dict(attributes(info[_IFLA_INFO_DATA]))[_IFLA_XFRM_IF_ID]
                found[xfrm.number(if_id)] = text(link[_IFLA_IFNAME])
    return found


class Tables:
    """Belongs to the namespace that it is made in. It is empty until `catch_up`."""

    def __init__(self) -> None:
        self.states: dict[bytes, KernelState] = {}  # by id
        self.policies: dict[int, KernelPolicy] = {}  # by index; only those that have an if_id
        self.devices: dict[int, str] = {}
        self.is_stale = True  # so that all must be read again
        with contextlib.ExitStack() as opened:
            self.netlink, self._links = (
                opened.enter_context(contextlib.closing(Netlink(protocol)))
                for protocol in (NETLINK_XFRM, socket.NETLINK_ROUTE)
            )
            self.notices = []
            for protocol, groups in ((NETLINK_XFRM, _XFRM_GROUPS), (socket.NETLINK_ROUTE, [_LINK_GROUP])):
                each = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
                self.notices.append(opened.enter_context(each))
                with contextlib.suppress(PermissionError):
                    each.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _NOTICE_BYTES)
                each.bind((0, sum(1 << group - 1 for group in groups)))
            self.close = opened.pop_all().close

    def catch_up(self) -> bool:
        """Returns whether anything may have changed.

        It goes on until no notice waits, since in a rekey it could otherwise have seen the old state go,
        and not yet the policy move to the new one.
        """
        changed = False
        for _ in range(_MOST_ROUNDS):
            notices, links = ([*read_notices(each)] for each in self.notices)
            self.is_stale |= None in notices or any(raw is None or _KIND in raw for raw in links)
            if not (notices or self.is_stale):
                break
            changed = True
            for raw in filter(None, notices):
                if not self.is_stale:
                    self._hear(HEADER.unpack_from(raw)[1], raw[HEADER.size :])
            if self.is_stale:
                self._read_all()
        return changed

    def _hear(self, kind: int, body: bytes) -> None:
        if kind in (xfrm.NEWSA, xfrm.UPDSA, xfrm.DELSA, xfrm.EXPIRE):
            # An UPDSA's notice has what was asked for, of which the kernel takes only a part.
            raw = self.netlink.ask(Request(xfrm.GETSA, id := xfrm.state_of_notice(kind, body)))
            state = KernelState(raw[HEADER.size :]) if raw else None
            if state and state.id == id and not state.is_larval():
                self.states[id] = state
            else:
                self.states.pop(id, None)
        elif kind in (xfrm.NEWPOLICY, xfrm.UPDPOLICY, xfrm.DELPOLICY):
            index, policy = xfrm.policy_of_notice(kind, body)
            self.policies.pop(index, None)
            if policy:
                self._keep_policy(policy)
        else:  # a flush, say
            self.is_stale = True

    def _keep_policy(self, policy: KernelPolicy) -> None:
        if policy.if_id and policy.direction <= _FORWARD:
            self.policies[policy.index] = policy

    def _read_all(self) -> None:
        self.policies, self.devices = {}, devices(self._links)
        for raw in self.netlink.dump_raw(xfrm.GETPOLICY, b""):
            self._keep_policy(KernelPolicy(raw[HEADER.size :]))
        newest_first = [KernelState(raw[HEADER.size :]) for raw in self.netlink.dump_raw(xfrm.GETSA, b"")]
        self.states = {state.id: state for state in reversed(newest_first) if not state.is_larval()}
        self.is_stale = False


def open_tables() -> Tables | None:
    """None if the kernel has no XFRM, so that the router can only be keyed by hand."""
    try:
        return Tables()
    except OSError as error:
        if error.errno == errno.EPROTONOSUPPORT:
            return None
        raise

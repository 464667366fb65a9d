# The parts of the kernel's netlink headers that FPM uses.

from libc.stdint cimport uint8_t, uint16_t, uint32_t

cdef extern from "<sys/socket.h>":
    enum: AF_INET, AF_INET6, AF_MPLS

cdef extern from "<linux/rtnetlink.h>":
    struct nlmsghdr:
        uint32_t nlmsg_len, nlmsg_pid
        uint16_t nlmsg_type

    struct rtmsg:
        uint8_t rtm_family, rtm_dst_len, rtm_src_len, rtm_tos, rtm_table, rtm_protocol, rtm_type
        uint32_t rtm_flags

    struct rtattr:
        uint16_t rta_len, rta_type

    struct rtnexthop:
        uint16_t rtnh_len
        uint8_t rtnh_flags, rtnh_hops
        int rtnh_ifindex

    enum: RTM_NEWROUTE, RTM_DELROUTE, RTM_NEWNEXTHOP, RTM_DELNEXTHOP, RTM_NEWNEIGH, RTM_DELNEIGH
    enum: RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PREFSRC, RTA_MULTIPATH, RTA_TABLE, RTA_VIA
    enum: RTA_SRC, RTA_ENCAP, RTA_ENCAP_TYPE, RTA_NH_ID, RTA_METRICS, RTAX_MTU
    enum: NLA_TYPE_MASK, RTNH_F_ONLINK

cdef extern from "<linux/nexthop.h>":
    struct nhmsg:
        uint32_t nh_flags

    enum: NHA_ID, NHA_GROUP, NHA_BLACKHOLE, NHA_OIF, NHA_GATEWAY, NHA_ENCAP, NHA_ENCAP_TYPE

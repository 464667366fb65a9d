/* Every reason to drop a packet. This one list feeds the counters, the traces and the manual. */
#pragma once

/* clang-format off */
#define RL_DROPS(X) \
    X(RX_OVERRUN, "rx_overrun", "the port's receive queue was full") \
    X(RX_TOO_LONG, "rx_too_long", "the frame is longer than any MTU") \
    X(RX_OFFLOAD, "rx_offload", "the sender left a checksum or segmentation that we cannot finish; run `ethtool -K DEVICE tx off` on its end of the link") \
    X(RX_OVER_MTU, "rx_over_mtu", "the frame is longer than the receiving port's MTU allows") \
    X(NO_BUFFER, "no_buffer", "no packet buffer was free") \
    X(HANDOFF_FULL, "handoff_full", "the worker for this flow has fallen behind") \
    X(TOO_DEEP, "too_deep", "the packet would enter or leave more than four tunnels in a row") \
    X(TRUNCATED, "truncated", "the frame is shorter than its headers say") \
    X(NO_INTERFACE, "no_interface", "no interface has this port and VLAN") \
    X(INTERFACE_DOWN, "interface_down", "the interface is administratively down") \
    X(MEMBER_IDLE, "member_idle", "the frame came by a member that its bond is not using") \
    X(BOND_DOWN, "bond_down", "the bond has no active member") \
    X(BAD_LACP, "bad_lacp", "a member's slow-protocols frame is no sound LACPDU or marker, or its bond's mode is not 802.3ad") \
    X(FLOW_MISS, "flow_miss", "no flow in the table matches the frame") \
    X(FLOW_DROP, "flow_drop", "the frame's flows output it nowhere") \
    X(FLOW_PORT, "flow_port", "the flow's output port is missing, down or the one that the frame came by, or a controller has turned the port off") \
    X(FLOW_GROUP, "flow_group", "the flow's group has no live bucket") \
    X(FLOW_METER, "flow_meter", "the frame came faster than its flow's meter allows") \
    X(FLOW_FRAGMENT, "flow_fragment", "a controller has told the switch to drop fragments") \
    X(FLOW_LIMIT, "flow_limit", "the frame's flows nest more than 8 groups, make more than 4,096 copies, or output it to NORMAL twice") \
    X(NO_CONTROLLER, "no_controller", "the flow outputs to the controller, and none is connected or wants this port's frames") \
    X(POLICED_CONTROLLER, "policed_controller", "frames for the controller came faster than their rate, or than it reads them") \
    X(OTHER_HOST, "other_host", "the frame is for another MAC address") \
    X(UNKNOWN_ETHERTYPE, "unknown_ethertype", "the frame is not IPv4, IPv6, ARP or IS-IS, and the interface has no kernel twin") \
    X(BAD_HEADER, "bad_header", "the IP version, header length or total length is impossible") \
    X(BAD_CHECKSUM, "bad_checksum", "the IPv4 header's or the ICMP checksum is wrong") \
    X(BAD_OPTION, "bad_option", "an IPv4 option is malformed") \
    X(SOURCE_ROUTE, "source_route", "the packet has an IPv4 source route") \
    X(MARTIAN_SOURCE, "martian_source", "the source is unspecified, loopback, multicast, broadcast or the router's own") \
    X(MARTIAN_DESTINATION, "martian_destination", "the destination is unspecified or loopback, or another's link-local address") \
    X(DUPLICATE_ADDRESS, "duplicate_address", "the packet is for one of the router's IPv6 addresses that another host on its link has too") \
    X(MULTICAST, "multicast", "multicast and broadcast are not forwarded") \
    X(URPF, "urpf", "the way back to the source fails the interface's reverse-path check") \
    X(NO_ROUTE, "no_route", "no rule led to a route") \
    X(BLACKHOLE_ROUTE, "blackhole_route", "the route is a blackhole") \
    X(UNREACHABLE_ROUTE, "unreachable_route", "the route is of type unreachable") \
    X(PROHIBIT_ROUTE, "prohibit_route", "the route is of type prohibit") \
    X(BLACKHOLE_RULE, "blackhole_rule", "the rule is a blackhole") \
    X(UNREACHABLE_RULE, "unreachable_rule", "the rule is of type unreachable") \
    X(PROHIBIT_RULE, "prohibit_rule", "the rule is of type prohibit") \
    X(STARTING, "starting", "the router has yet to read the kernel's firewall and FRR's routes") \
    X(MANAGEMENT, "management", "the route leaves by a kernel device that is neither a twin, a tunnel nor in `kernel.devices`") \
    X(NOT_IN_KERNEL, "not_in_kernel", "the kernel is to forward the packet, but lacks the route, rule or mark that the router chose its way by") \
    X(UNSUPPORTED, "unsupported", "only the kernel can send the packet as it should go, and no twin can take it there") \
    X(FIREWALL_DROP, "firewall_drop", "a rule or a chain's policy dropped it") \
    X(FIREWALL_REJECT, "firewall_reject", "a rule rejected it") \
    X(FIREWALL_UNSUPPORTED, "firewall_unsupported", "it reached a rule that the data plane cannot run") \
    X(CONNECTIONS_FULL, "connections_full", "there are `firewall.max_connections` already, and none can make way") \
    X(CONNECTION_CLASH, "connection_clash", "another connection has its addresses, and every port that it may be given") \
    X(CONNECTION_INVALID, "connection_invalid", "it is out of its connection's window or state, and the kernel would not know that; or it is an ICMP redirect about a translated connection") \
    X(MASQUERADE_MOVED, "masquerade_moved", "its connection was masqueraded on another interface, and is forgotten") \
    X(NAT_NO_ADDRESS, "nat_no_address", "the interface has no address to masquerade as or redirect to") \
    X(BAD_FRAGMENT, "bad_fragment", "the fragment repeats or overlaps another, is beyond its datagram's limits, or hides its headers") \
    X(REASSEMBLY_FAILED, "reassembly_failed", "the rest of its datagram did not come in time") \
    X(HOOK_VERDICT, "hook_verdict", "a hook's client said to drop it") \
    X(HOOK_UNDECIDED, "hook_undecided", "a hook's client gave no verdict, and the rule's fallback is to drop") \
    X(HOOK_ABSENT, "hook_absent", "the hook has no client, and the rule's fallback is to drop") \
    X(HOOK_FULL, "hook_full", "the hook's queue was full, and the rule's fallback is to drop") \
    X(HOOK_LATE, "hook_late", "the hook's deadline passed, and the rule's fallback is to drop") \
    X(BAD_TUNNEL, "bad_tunnel", "a tunnel's packet is empty, has other GRE or VXLAN flags or a wrong UDP checksum, or has a mark of congestion that its content cannot take") \
    X(TUNNEL_FRAGMENT, "tunnel_fragment", "a tunnel's outer packet came in fragments; have the other end set DF, or lower its tunnel's MTU") \
    X(TUNNEL_LOOP, "tunnel_loop", "the route to the tunnel's `remote` leads into the tunnel itself, into a tunnel that is not its `dev`, or through more than three others") \
    X(TUNNEL_FAMILY, "tunnel_family", "the tunnel does not carry this IP version or protocol") \
    X(ESP_POLICY, "esp_policy", "no policy of the xfrm interface allows the packet, or not from the state that it came by") \
    X(ESP_UNSUPPORTED, "esp_unsupported", "its XFRM policy or state needs something that the data plane lacks, which `routelet status` names") \
    X(ESP_NO_STATE, "esp_no_state", "its policy has no state yet, or no state has this SPI, destination and encapsulation") \
    X(ESP_EXPIRED, "esp_expired", "its state has reached a hard limit, or its last sequence number") \
    X(ESP_INTEGRITY, "esp_integrity", "the ESP packet is damaged or forged, or the two ends have different keys") \
    X(ESP_REPLAY, "esp_replay", "the ESP packet's sequence number has been seen before, or is older than the window") \
    X(BAD_ESP, "bad_esp", "the ESP packet has an impossible length or padding, or holds no whole IP packet") \
    X(NEXTHOP_DOWN, "nexthop_down", "the route's last next hop has just lost its link") \
    X(LOOPBACK_ROUTE, "loopback_route", "the route leads to a loopback interface that lacks the address") \
    X(OWN_ADDRESS, "own_address", "a leaked route covers the router's address in another VRF, which only a route by that VRF reaches") \
    X(BEYOND_SCOPE, "beyond_scope", "a link-local source cannot leave its link") \
    X(TTL_EXPIRED, "ttl_expired", "the TTL or hop limit ran out") \
    X(TOO_BIG, "too_big", "the packet exceeds the MTU and cannot be fragmented, or its device refused it") \
    X(HOLD_QUEUE_FULL, "hold_queue_full", "too many packets are waiting for ARP or ND") \
    X(NEIGHBOUR_TABLE_FULL, "neighbour_table_full", "there is no room for another neighbour") \
    X(NEIGHBOUR_FAILED, "neighbour_failed", "the neighbour did not answer ARP or ND") \
    X(BAD_ARP, "bad_arp", "the ARP message is malformed, or claims an impossible address") \
    X(BAD_ND, "bad_nd", "the neighbour discovery message fails the checks of RFC 4861") \
    X(POLICED_ROUTING, "policed_routing", "routing protocols' packets came faster than `dataplane.routing_per_second`") \
    X(POLICED_NEIGHBOUR, "policed_neighbour", "ARP and ND came faster than `dataplane.neighbour_per_second`") \
    X(POLICED_ESTABLISHED, "policed_established", "packets of the router's TCP connections came faster than `dataplane.established_per_second`") \
    X(POLICED_ECHO, "policed_echo", "echo requests came faster than `dataplane.echo_per_second`") \
    X(POLICED_LOCAL, "policed_local", "other packets for the router came faster than `dataplane.local_per_second`") \
    X(POLICED_UNRESOLVED, "policed_unresolved", "packets for unresolved neighbours came faster than `dataplane.unresolved_per_second`") \
    X(POLICED_KERNEL, "policed_kernel", "packets for the slow path came faster than `dataplane.kernel_per_second`") \
    X(PUNT_FULL, "punt_full", "the service thread has fallen behind") \
    X(PORT_UNREACHABLE, "port_unreachable", "TCP or UDP came for the router, and the interface has no kernel twin") \
    X(NO_TWIN, "no_twin", "another protocol, a fragment or an extension header came for the router, and the interface has no kernel twin") \
    X(TWIN_FULL, "twin_full", "the kernel twin is down or its queue is full") \
    X(TX_FULL, "tx_full", "the port's transmit queue was full, or its link is down")
/* clang-format on */

#define RL_DROP_ENUMERATOR(id, name, meaning) RL_DROP_##id,

enum rl_drop {
    RL_DROP_NONE,
    RL_DROPS(RL_DROP_ENUMERATOR) RL_DROP_COUNT,
};
